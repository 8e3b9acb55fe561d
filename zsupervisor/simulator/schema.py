"""What ZCode accepts from its host. Unknown keys and nulls fail, as they do there.

A shape is a type (`str` meaning non-empty), a constant, a range, a set of allowed strings, a list
of one item shape, a tuple of alternatives, or a dict of fields, where `?` marks an optional one
and `*` stands for any other key.
"""

from __future__ import annotations

from .values import Json

ID = (str, int)
TEXT = (str, "")
NATURAL = range(2**53)
POSITIVE = range(1, 2**53)
MODES = {"build", "edit", "plan", "yolo", "auto"}
DELIVERY = {"desktop-continuous", "web-remote-replayable"}
PERSISTENCE = {"immediate", "deferred"}
WORKSPACE = {
    "workspacePath": str,
    "workspaceKey": str,
    "workspaceIdentity?": str,
    "remoteSessionId?": str,
}
SESSION = {"sessionId": str}
GUARDED = SESSION | {"expectedRevision?": NATURAL}
SETTER = GUARDED | {"persistAsWorkspaceLastUsed?": bool}
TOOLING = {
    "thoughtLevel?": str,
    "mcpServers?": list,
    "toolAllowlist?": [str],
    "toolDenylist?": [str],
}

PROVIDER_FILE = {
    "schemaVersion": 1,
    "config": {
        "providerOrder?": [str],
        "providerConfigRules": {"providerRules": [dict]},
        "modelConfigRules": {"providerModelRules": list, "manualProviderModelRules": list},
        "defaultModelSelection?": {"providerId": str, "modelId": str, "options?": dict},
    },
}

ENVELOPE = (
    {"id?": ID, "method": str, "params?": object, "trace?": dict},
    {"id": ID, "result": object},
    {"id": ID, "error": {"code": int, "message": str, "data?": object}},
)


def requests(old: bool) -> Json:
    """The params of each method that this generation has."""
    level = {"variant?": str} if old else {"options?": {"reasoningLevel?": str}}
    model = {"providerId": str, "modelId": str, **level}
    modes = MODES if old else MODES | {"guarded"}
    shared = {
        "session/create": {
            "workspace": WORKSPACE,
            "mode?": modes,
            "model?": model,
            "persistence?": PERSISTENCE,
            "titleGenerationEnabled?": bool,
            **TOOLING,
        },
        "session/resume": {**SESSION, "workspace?": WORKSPACE, **TOOLING},
        "session/read": {
            **SESSION,
            "messageLimit?": POSITIVE,
            "deliveryKind?": DELIVERY,
            "afterSeq?": NATURAL,
            "contentProfile?": {"full", "index"},
        },
        "session/subscribe": {
            **SESSION,
            "deliveryKind": DELIVERY,
            "afterSeq?": NATURAL,
            "includeSnapshot?": bool,
        },
        "session/events": {**SESSION, "afterSeq?": NATURAL, "limit?": POSITIVE},
        "session/send": {
            **GUARDED,
            "content": TEXT,
            "inputId?": str,
            "queryId?": str,
            "attachments?": list,
            "toolDenylist?": [str],
        },
        "session/stop": SESSION,
        "session/compact": {**GUARDED, "instructions?": TEXT, "inputId?": str},
        "session/setModel": {**SETTER, "model": model},
        "session/setThoughtLevel": {**SETTER, "thoughtLevel?": str},
        "session/setMode": {**GUARDED, "mode": modes},
        "session/close": {**SESSION, "expectedPersistence?": PERSISTENCE},
        "v4/command": {
            **SESSION,
            "commandId": str,
            "clientId": str,
            "type": str,
            "payload": dict,
            "issuedAt": int,
            "*": object,  # The one request that is not strict.
        },
    }
    if old:
        return shared | {"workspace/readState": {"workspace": WORKSPACE}}
    return shared | {
        "runtime/capabilities": {},
        "provider/refreshRegistry": {"reason": str},
        "provider/updateAccountConfig": {
            "revision": str,
            "basedOnZCodeBuiltinRevision": str,
            "providers": {
                "*": {
                    "access": {"type": {"zhipu-account"}, "entitled": bool},
                    "builtinModelIds?": [str],
                }
            },
            "states": {
                "*": {
                    "availability": {"available", "pending", "unavailable", "unknown"},
                    "entitled": bool,
                    "unavailableReason?": str,
                    "current?": bool,
                    "connectionKey?": TEXT,
                    "effectiveAt?": (int, float),
                }
            },
        },
    }


def replies(old: bool) -> Json:
    """The result of each reverse request whose reply ZCode checks."""
    return {
        "session/requestRuntimePreferences": {
            "nativeSearchEnhancementsEnabled": bool,
            "memoryEnabled?": bool,
            "askUserQuestionAutoResolutionEnabled?": bool,
            **({} if old else {"agentAlwaysBackgroundEnabled?": bool}),
        },
        "interaction/requestPermission": {
            "decision": {"allow", "deny", "modify", "escalate"},
            "reason?": TEXT,
            "modifiedInput?": object,
            "permissionUpdates?": list,
        },
        "interaction/requestUserInput": {
            "action": {"accept", "decline", "cancel"},
            "content?": dict,
            "reason?": TEXT,
        },
        "interaction/requestProviderRuntimeHeaders": (
            {"headersApplied": True, "requestAuth": {"apiKey?": str, "headers?": {"*": str}}},
            {"headersApplied": False, "errorMessage?": str},
        ),
        "interaction/requestOfficialMcpAuthHeaders": (
            {"ok": True, "headers": {"*": str}},
            {"ok": False, "reason": str},
        ),
        "session/readReplyLanguage": {"language": (str, None)},
        "interaction/browserList": {"browsers": [dict]},
    }


def flaw(value: Json, shape: Json, path: str) -> str | None:
    """Why `value` does not fit `shape`, or None if it does."""
    match shape:
        case tuple():
            flaws = [flaw(value, alternative, path) for alternative in shape]
            return None if None in flaws else ", or ".join(dict.fromkeys(map(str, flaws)))
        case dict() if isinstance(value, dict):
            return _field_flaw(value, shape, path)
        case [item] if isinstance(value, list):
            return next(filter(None, (flaw(each, item, f"{path}[]") for each in value)), None)
        case set():
            fits = isinstance(value, str) and value in shape
        case type():
            fits = shape is object or (type(value) is shape and value != "")
        case range():
            fits = type(value) is int and value in shape
        case _:
            fits = type(value) is type(shape) and value == shape
    return None if fits else f"{path} is invalid"


def _field_flaw(value: Json, shape: Json, path: str) -> str | None:
    fields = {name.removesuffix("?"): field for name, field in shape.items()}
    for key, item in value.items():
        if key not in fields and "*" not in fields:
            return f"{path} has the unknown key {key}"
        if found := flaw(item, fields.get(key, fields.get("*")), f"{path}.{key}"):
            return found
    missing = (name for name in shape if name[-1] not in "?*" and name not in value)
    return next((f"{path}.{name} is required" for name in missing), None)
