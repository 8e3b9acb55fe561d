"""Our structs against the protocol schema that the installed Codex generates."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import msgspec
import pytest

from tests.support.codex import add_file, call, say, served_by, shell
from zsupervisor.runtimes.codex import messages
from zsupervisor.runtimes.seam import Answer

DEFINITIONS = {
    "AboutItem": "ItemStartedNotification ItemCompletedNotification",
    "AboutTurn": "TurnStartResponse TurnStartedNotification TurnCompletedNotification",
    "Change": "FileUpdateChange",
    "ChangeKind": "PatchChangeKind",
    "Choice": "ToolRequestUserInputOption",
    "CommandApproval": "CommandExecutionRequestApprovalParams",
    "Configuration": "ConfigReadResponse",
    "Delta": "AgentMessageDeltaNotification",
    "Effort": "ReasoningEffortOption",
    "Elicitation": "McpServerElicitationRequestParams",
    "ErrorNotice": "ErrorNotification",
    "Hook": "HookMetadata",
    "Hooks": "HooksListEntry",
    "Identified": "Thread",
    "InThread": "TurnCompletedNotification ErrorNotification ModelReroutedNotification",
    "Item": "ThreadItem",
    "Layer": "ConfigLayer",
    "LayerSource": "ConfigLayerSource",
    "ListedModel": "Model",
    "OpenedThread": "ThreadStartResponse ThreadResumeResponse",
    "Page": "ModelListResponse",
    "PatchApproval": "FileChangeRequestApprovalParams",
    "Question": "ToolRequestUserInputQuestion",
    "Questions": "ToolRequestUserInputParams",
    "Rerouted": "ModelReroutedNotification",
    "Resolved": "ServerRequestResolvedNotification",
    "Sandbox": "SandboxPolicy",
    "TokenUsage": "ThreadTokenUsage",
    "Tokens": "TokenUsageBreakdown",
    "TurnError": "TurnError",
    "TurnState": "Turn",
    "UsageUpdate": "ThreadTokenUsageUpdatedNotification",
}


@pytest.fixture
def schema(codex, tmp_path):
    generate = ["app-server", "generate-json-schema", "--experimental", "--out", tmp_path / "out"]
    subprocess.run([*codex.command, *generate], env=codex.environment, check=True)
    return lambda name: json.loads((tmp_path / "out" / f"{name}.json").read_text())


def test_every_field_that_we_read_is_in_codexs_schema(schema):
    top = schema("codex_app_server_protocol.schemas")
    schemas = top["definitions"] | top["definitions"]["v2"]

    assert {struct.__name__ for struct in messages.Message.__subclasses__()} <= set(DEFINITIONS)
    for struct, names in DEFINITIONS.items():
        ours = {field.encode_name for field in msgspec.structs.fields(getattr(messages, struct))}
        for name in names.split():
            forms = [schemas[name], *schemas[name].get("oneOf", ())]
            assert ours <= {key for form in forms for key in form.get("properties", ())}, name


def closed(schema):
    """Codex skips a key that it does not know, so a misspelt setting would go unnoticed."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if "properties" in schema else {}
    return strict | {key: closed(value) for key, value in schema.items()}


async def test_all_that_we_send_fits_codexs_schema(bench, codex, schema, tmp_path):
    log = tmp_path / "sent"
    profile = {"command": ["/bin/sh", "-c", 'tee -a "$0" | "$@"', str(log), *codex.command]}
    server = ["-IS", str(Path(__file__).with_name("mcp_server.py"))]
    trace = {"TRACE": str(tmp_path / "trace")}
    codex.configure(
        mcp_servers={
            "s": {"command": sys.executable, "args": server, "env": trace, "required": True}
        }
    )
    choices = [{"label": label, "description": label} for label in "AB"]
    question = {"id": "q", "header": "Q", "question": "Which?", "options": choices}
    asks = {
        "CommandExecutionRequestApproval": shell("true"),
        "FileChangeRequestApproval": add_file("file", "text"),
        "McpServerElicitationRequest": call("poke", {"who": "us"}, "mcp__s"),
        "ToolRequestUserInput": call("request_user_input", {"questions": [question]}),
    }

    async def grant():
        return Answer(True, answers={"Which?": "A"})

    await bench.run(*asks.values(), say("Ok"), profile=profile, answers=[grant] * len(asks))
    rerouted = served_by("other") + say("Ok")  # which makes us interrupt
    await bench.run(*asks.values(), rerouted, profile=profile, resume=bench.ready.session_id)

    sent = [json.loads(line) for line in log.read_text().splitlines()]
    replies = [message["result"] for message in sent if "method" not in message]
    for name, reply in zip([*asks, *asks], replies, strict=True):
        jsonschema.validate(reply, closed(schema(f"{name}Response")))
    requests = jsonschema.Draft7Validator(closed(schema("ClientRequest")))
    methods = set()
    for message in sent:
        if "method" in message and "id" in message:
            requests.validate(message)
            methods.add(message["method"])
    assert {"thread/start", "thread/resume", "turn/start", "turn/interrupt"} <= methods
