import json

import pytest

from tests.support import simulator as sim
from tests.zcode.rig import both_generations
from zsupervisor.runtimes.seam import Action, Answer, Binding

PERMISSION = "interaction/requestPermission"
USER_INPUT = "interaction/requestUserInput"


@both_generations
async def test_grants_reach_the_runtime_for_one_call_only(rig, generation):
    rig.sim.configure(generation=generation)
    rig.host.answer = Answer(granted=True, answers={"Which?": "Ünï"})
    await rig.run(sim.write("file"), sim.question("Which?"), sim.plan("Do it"))

    assert (rig.work / "file").exists()
    assert rig.sim.answers(PERMISSION) == [{"decision": "allow"}]
    assert rig.sim.answers(USER_INPUT) == [
        {"action": "accept", "content": {"answers": {"Which?": "Ünï"}}},
        {"action": "accept", "content": {"answer": "approve"}},
    ]
    requests = {request.kind: request for request in rig.host.requests}
    assert [each.method for each in requests.values()] == [PERMISSION, USER_INPUT, USER_INPUT]
    assert list(requests) == ["permission", "question", "plan"]
    permission = requests["permission"]
    assert permission.key == json.loads(bytes(permission.params))["requestId"]
    assert permission.action == Action("Write", paths=(str(rig.work / "file"),))


@pytest.mark.parametrize("reason", [None, "Not now"])
async def test_denials_reach_the_runtime(rig, reason):
    rig.host.answer = Answer(granted=False, reason=reason)
    turn = await rig.run(sim.write("file"), sim.question("Which?"), sim.plan("Do it"))
    assert turn.error is None
    assert not (rig.work / "file").exists()
    [denial] = rig.sim.answers(PERMISSION)
    assert denial["decision"] == "deny"
    assert (reason or "denied") in denial["reason"]
    decline = {"action": "decline", "reason": reason} if reason else {"action": "decline"}
    assert rig.sim.answers(USER_INPUT)[0] == decline


@pytest.mark.parametrize("reason", [None, "Test it first", "approve"])
async def test_a_refused_plan_is_heard_by_the_model_which_still_reports(rig, reason):
    rig.host.answer = Answer(granted=False, reason=reason)
    turn = await rig.run(sim.plan("Do it"), sim.write("file"), mode="plan")
    assert json.loads(turn.responses[0])["issues"] == ["Write was denied."]
    assert [request.kind for request in rig.host.requests] == ["plan"]  # so still planning
    [reply] = rig.sim.answers(USER_INPUT)
    assert (reason or "final answer") in reply["content"]["answer"]


async def test_an_old_build_is_not_trusted_to_read_a_refusal_in_an_accept(rig):
    rig.sim.configure(generation="old")
    rig.host.answer = Answer(granted=False, reason="No")
    await rig.run(sim.plan("Do it"), mode="plan")
    assert rig.sim.answers(USER_INPUT) == [{"action": "decline", "reason": "No"}]


async def test_only_a_plain_call_of_our_session_has_an_action(rig):
    def ask(given, **params):
        return sim.request(PERMISSION, params={"toolName": "Bash", "input": given, **params})

    await rig.run(
        ask({"command": "make", "description": "Build", "timeout": 5}, requestId=None),
        ask({"command": "make"}, sessionId="other"),
        ask({"command": "make", "dangerouslyDisableSandbox": True}),
        ask({"command": "make", "file_path": "/file"}),
        ask({"command": ["make"]}),
        ask({"file_path": "relative"}),
        ask("make"),
    )
    first, *others = rig.host.requests
    assert first.action == Action("Bash", command="make")
    assert first.key.startswith("rpc-server-")
    assert [request.action for request in others] == [None] * 6
    assert [request.foreign for request in others] == [True] + [False] * 5


async def test_other_requests_get_fixed_answers(rig):
    methods = ["browserList", "browserExecute", "requestOfficialMcpAuthHeaders", "unheardOf"]
    await rig.run(
        *(sim.request(f"interaction/{method}") for method in methods),
        sim.request("interaction/requestCredentialCipher", params={"value": "PLANTED"}),
        sim.request(PERMISSION, params={"sessionId": 1}),
    )
    opening, starting, listed, executed, sign_in, *refused = rig.sim.answers()
    preferences = {
        "nativeSearchEnhancementsEnabled": False,
        "memoryEnabled": False,
        "askUserQuestionAutoResolutionEnabled": False,
    }
    assert opening == starting == preferences
    assert listed == {"browsers": []}
    assert (executed["ok"], executed["error"]["code"]) == (False, "backend_unavailable")
    assert sign_in == {"ok": False, "reason": "official_auth_unavailable"}
    assert [answer["error"]["code"] for answer in refused] == [-32601, -32601, -32602]
    assert rig.host.requests == []
    assert "PLANTED" not in rig.host.public + str(rig.host.notes)


async def test_browser_requests_are_bound_to_the_session_and_turn(rig):
    bindings = []

    class Browser:
        async def list(self, params, binding):
            bindings.append(binding)
            return {"browsers": [{"id": "b"}]}

        async def execute(self, params, binding):
            bindings.append(binding)
            return {"echo": json.loads(bytes(params))["command"]}

    rig.host.browser = Browser()
    turn = await rig.run(
        sim.request("interaction/browserList"),
        sim.request("interaction/browserExecute", params={"command": "go"}),
        project="/project",
    )
    assert rig.sim.answers()[-2:] == [{"browsers": [{"id": "b"}]}, {"echo": "go"}]
    assert bindings == [Binding(rig.ready.session_id, turn.turn_id, str(rig.work), "/project")] * 2


async def test_a_long_wait_is_never_settled_by_its_own_repeats(rig):
    rig.host.answer = None
    repeat = sim.request(PERMISSION, params={"requestId": "p"}, wait=False, count=100)
    await rig.run(*[repeat, sim.request("session/readReplyLanguage")] * 4)
    assert rig.sim.answers(PERMISSION) == []
    assert rig.host.withdrawn == ["p"] * 8


async def test_requests_are_withdrawn_once_resolved_or_when_the_turn_ends(rig):
    rig.host.answer = None
    round_trip = sim.request("session/readReplyLanguage")
    async with rig.running() as worker:
        await worker.bootstrap()
        await worker.run_turn(
            rig.prompt(
                sim.request(PERMISSION, params={"requestId": "left"}, wait=False),
                sim.request(PERMISSION, params={"requestId": "resolved"}, wait=False),
                round_trip,
                sim.event("permission.resolved", payload={"requestId": "resolved"}),
                round_trip,
            )
        )
        assert rig.host.withdrawn == ["resolved", "left"]
    assert rig.sim.answers(PERMISSION) == []


async def test_nobody_is_asked_once_the_session_is_closing(rig):
    asking = [sim.request(PERMISSION, wait=False), sim.request("session/readReplyLanguage")]
    rig.sim.configure(faults=sim.before("session/close", *asking))
    await rig.run()
    assert rig.sim.answers("session/readReplyLanguage") == [{"language": None}]
    assert rig.host.requests == rig.sim.answers(PERMISSION) == []
