import pytest
import trio

from tests.support import simulator as sim
from tests.zcode.rig import both_generations
from zsupervisor.contract.errors import AttemptError
from zsupervisor.contract.models import CatalogModel, ReasoningLevel
from zsupervisor.contract.task import Model
from zsupervisor.runtimes.common import announce_catalog
from zsupervisor.runtimes.zcode.selection import resolve

STEPS = ["session/create", "session/setModel", "session/read", "session/subscribe"]


def reads_back(**settings):
    return {"session/read": {"patch": {"settings": settings}}}


@both_generations
async def test_the_model_is_set_and_read_back_before_the_prompt(rig, generation):
    rig.sim.configure(generation=generation)
    await rig.run(model="sim/m2", level="max", mode="edit", project="/project")

    methods = [method for method in rig.sim.methods if method != "workspace/readState"]
    assert methods == [*STEPS, "session/send", "session/close"]
    workspace = {"workspacePath": str(rig.work), "workspaceKey": "/project"}
    assert rig.sim.params("session/create") == [
        {"workspace": workspace, "mode": "edit", "toolDenylist": ["Agent", "Task"]}
    ]
    assert rig.sim.params("session/setModel")[0]["persistAsWorkspaceLastUsed"] is False
    [request] = rig.sim.records("model_request")
    assert (request["model"], request["level"]) == ("sim/m2", "max")
    assert rig.ready.model == Model("sim", "m2", "max")
    assert rig.worker.closed_cleanly

    assert rig.host.types[:3] == ["model_catalog", "model_selected", "session_ready"]
    level = {"reasoning_level": "max", "reasoning_level_source": "runtime"}
    chosen = {"selected_model": "sim/m2", "model_source": "task", **level}
    assert rig.host.details("model_selected") == [
        chosen
        | {"provider_id": "sim", "model_id": "m2"}
        | {"requested_model": "sim/m2", "requested_reasoning_level": "max"}
    ]
    assert rig.host.details("session_ready") == [
        chosen
        | {"session_id": rig.ready.session_id, "execution_mode": "edit"}
        | {"project_path": "/project", "execution_path": str(rig.work)}
        | {"worktree_path": str(rig.work)}
    ]


@pytest.mark.parametrize(
    ("generation", "faults", "words"),
    [
        ("new", sim.wrong_model(), "reports sim/other"),
        ("old", sim.wrong_model("other", "m1"), "reports other/m1"),
        ("new", reads_back(model={"current": None}), "reports no model"),
        ("new", reads_back(model={"current": {"options": {"reasoningLevel": "low"}}}), "low"),
        ("old", reads_back(model={"current": {"variant": "low"}}), "low"),
        ("new", {"session/read": {"patch": {"session": {"sessionId": "x"}}}}, "another session"),
        ("new", {"session/create": {"result": {}}}, "unknown shape"),
        ("old", sim.refuse("workspace/readState"), "-32603"),
    ],
)
async def test_a_wrong_read_back_sends_no_prompt(rig, generation, faults, words):
    rig.sim.configure(generation=generation, faults=faults)
    assert words in await rig.refused()
    assert "session_ready" not in rig.host.types


@pytest.mark.parametrize(
    ("generation", "asked", "reported"),
    [
        ("new", "plan", "edit"),
        ("old", "plan", "build"),
        ("new", "build", "edit"),
        ("new", "edit", "guarded"),
        ("new", "yolo", "auto"),
        ("new", "yolo", None),
    ],
)
async def test_a_looser_or_unknown_mode_sends_no_prompt(rig, generation, asked, reported):
    rig.sim.configure(generation=generation, faults=sim.wrong_mode(reported))
    assert "mode mismatch" in await rig.refused(mode=asked)


async def test_a_stricter_mode_is_accepted(rig):
    rig.sim.configure(faults=sim.wrong_mode("build"))
    assert (await rig.run(mode="edit")).error is None


@both_generations
async def test_plan_mode_holds_however_it_reads_back(rig, generation):
    rig.sim.configure(generation=generation)
    await rig.run(sim.write("file"), mode="plan")
    assert not (rig.work / "file").exists()
    assert "session/setMode" not in rig.sim.methods


@pytest.mark.parametrize("step", STEPS)
async def test_an_error_at_any_step_sends_no_prompt(rig, step):
    rig.sim.configure(faults=sim.refuse(step, message="PLANTED"))
    message = await rig.refused()
    assert step in message
    assert "PLANTED" not in message + rig.host.public
    assert any("PLANTED" in note for note in rig.host.notes)


@pytest.mark.parametrize("step", STEPS)
async def test_silence_at_any_step_sends_no_prompt(rig, step, mock_clock):
    async def let_the_time_run_out():
        await trio.to_thread.run_sync(rig.sim.wait, "mark")
        mock_clock.jump(45)

    rig.sim.configure(faults={step: {"before": [sim.mark()], "silent": True}})
    mock_clock.rate = 1
    async with trio.open_nursery() as nursery:
        nursery.start_soon(let_the_time_run_out)
        assert "within 45 s" in await rig.refused()


async def test_a_child_that_dies_at_start_is_explained_without_its_secrets(rig):
    rig.environment["ACME_API_KEY"] = "plantedplanted"
    rig.sim.configure(startup=[sim.stderr("cannot use plantedplanted\n"), sim.crash(7)])
    assert "exited 7, saying: cannot use [REDACTED]" in await rig.refused()


async def test_a_default_that_cannot_load_is_not_replaced(rig):
    sim.provider_file(rig.home / ".zcode/v2/provider_config.json", "acme/m1", default="gone/m1")
    message = await rig.refused(model=None)
    assert "gone/m1" in message
    assert "acme/m1" in message
    assert rig.sim.model_requests == []


@both_generations
async def test_each_generation_takes_the_default_from_its_own_file(rig, generation):
    sim.provider_file(
        rig.home / ".zcode/v2/provider_config.json", "a/1", "newer/2", default="newer/2"
    )
    sim.settings_file(rig.home / ".zcode/cli/config.json", "older/2", "a/1")
    rig.sim.configure(generation=generation)
    await rig.run(model=None)
    assert rig.sim.model_requests == [(f"{generation}er/2", f"key-{generation}er")]
    assert rig.host.details("model_selected")[0]["model_source"] == "zcode_default"
    assert {"key-newer", "key-older"} <= set(rig.worker.secrets)


async def test_an_old_build_takes_its_default_from_the_environment(rig):
    rig.environment["ZCODE_MODEL"] = "glm"
    rig.sim.configure(generation="old")
    await rig.run(model=None)
    assert rig.ready.expected == Model("anthropic", "glm")


@both_generations
async def test_with_no_model_the_catalog_and_the_fix_are_named(rig, generation):
    rig.sim.configure(generation=generation)
    message = await rig.refused(model=None)
    assert "sim/m1, sim/m2" in message
    assert "zsupervisor models --set PROVIDER/MODEL" in message
    assert rig.host.details("model_unresolved")[0]["available_model_count"] == 2


def entry(provider, model="m", levels=(), **fields):
    listed = [ReasoningLevel(level, level) for level in levels] or None
    return CatalogModel(provider, model, model, reasoning_levels=listed, **fields)


@pytest.mark.parametrize(
    ("catalog", "chosen"),
    [
        ([entry("account:x"), entry("x")], Model("x", "m")),
        ([entry("y"), entry("account:x")], Model("account:x", "m")),
        ([entry("x", levels="ab", reasoning_default_level="b")], Model("x", "m", "b")),
        ([entry("x", levels="ab")], Model("x", "m", "a")),
    ],
)
def test_a_model_resolves_by_its_provider(catalog, chosen):
    assert resolve(Model("x", "m"), catalog) == chosen


@pytest.mark.parametrize(
    "catalog",
    [
        [entry("y")],
        [entry("x", "other"), entry("account:x")],
        [entry("x", disabled_reason="No key")],
        [entry("x", levels=["low"])],
    ],
)
def test_nothing_stands_in_for_a_model_or_level(catalog):
    with pytest.raises(AttemptError, match="startup_not_verified"):
        resolve(Model("x", "m", "high"), catalog)


@pytest.mark.parametrize("count", [100, 101])
def test_the_catalog_event_holds_100_models(rig, count):
    announce_catalog(rig.host, rig.plan(), "s", Model("x", "m"), [entry("x")] * count)
    [details] = rig.host.details("model_catalog")
    assert (len(details["available_models"]), details["truncated"]) == (100, count > 100)


@both_generations
async def test_a_resumed_session_changes_mode_only_if_it_differs(rig, generation):
    rig.sim.configure(generation=generation)
    await rig.run(mode="yolo")
    session = rig.ready.session_id
    await rig.run(mode="yolo", resume=session, model="sim/m2")
    assert "session/setMode" not in rig.sim.methods
    assert rig.sim.model_requests[-1][0] == "sim/m2"

    await rig.run(sim.write("file"), mode="plan", resume=session)
    assert not (rig.work / "file").exists()
    assert [record["session"] for record in rig.sim.records("prompt")] == [session] * 3


@both_generations
async def test_a_plan_approved_in_an_earlier_attempt_does_not_carry_over(rig, generation):
    rig.sim.configure(generation=generation)
    await rig.run(sim.plan("Do it"), sim.write("first"), mode="plan")
    await rig.run(sim.write("second"), mode="plan", resume=rig.ready.session_id)
    assert [path.name for path in rig.work.iterdir()] == ["first"]
    assert [params["mode"] for params in rig.sim.params("session/setMode")] == ["plan"]


@pytest.mark.parametrize("mode", ["plan", "build", "edit", "yolo"])
async def test_only_yolo_gets_subagents_which_may_act_unasked(rig, mode):
    await rig.run(mode=mode)
    await rig.run(mode=mode, resume=rig.ready.session_id)
    openings = rig.sim.params("session/create") + rig.sim.params("session/resume")
    denied = None if mode == "yolo" else ["Agent", "Task"]
    assert [params.get("toolDenylist") for params in openings] == [denied] * 2


async def test_a_failed_resume_never_becomes_a_fresh_session(rig):
    await rig.run()
    assert "session/resume" in await rig.refused(resume="sess_gone")
    rig.sim.configure(faults=sim.wrong_resume())
    assert "another session" in await rig.refused(resume=rig.ready.session_id)
    rig.sim.configure(faults=sim.refuse("session/setMode"))
    assert "session/setMode" in await rig.refused(resume=rig.ready.session_id, mode="edit")
    assert rig.sim.methods.count("session/create") == 1


@both_generations
async def test_the_catalog_comes_from_a_throwaway_session(rig, generation):
    rig.sim.configure(generation=generation)
    catalog = await rig.catalog()
    assert [model.model_id for model in catalog.models] == ["m1", "m2"]
    assert [level.value for level in catalog.models[0].reasoning_levels] == ["low", "high", "max"]
    assert catalog.models[0].reasoning_default_level == "high"
    assert catalog.current_model == Model("sim", "m1")
    assert catalog.account_provider_sync == "not_needed"
    assert rig.sim.params("session/create")[0]["persistence"] == "deferred"
    assert rig.sim.methods[-1] == "session/close"
    assert rig.sim.prompts == rig.sim.violations == []


async def test_an_empty_catalog_is_tried_twice_and_then_an_error(rig):
    rig.sim.configure(models=[])
    with pytest.raises(AttemptError, match="provider_config_missing"):
        await rig.catalog()
    assert len(rig.sim.starts) == 2
