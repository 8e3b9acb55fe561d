"""Our structs against the protocol schema that the installed Codex generates."""

import json
import subprocess

import msgspec

from zsupervisor.runtimes.codex import messages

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


def test_every_field_that_we_read_is_in_codexs_schema(codex, tmp_path):
    generate = ["app-server", "generate-json-schema", "--experimental", "--out", tmp_path]
    subprocess.run([*codex.command, *generate], env=codex.environment, check=True)
    top = json.loads((tmp_path / "codex_app_server_protocol.schemas.json").read_text())
    schemas = top["definitions"] | top["definitions"]["v2"]

    assert {struct.__name__ for struct in messages.Message.__subclasses__()} <= set(DEFINITIONS)
    for struct, names in DEFINITIONS.items():
        ours = {field.encode_name for field in msgspec.structs.fields(getattr(messages, struct))}
        for name in names.split():
            forms = [schemas[name], *schemas[name].get("oneOf", ())]
            assert ours <= {key for form in forms for key in form.get("properties", ())}, name
