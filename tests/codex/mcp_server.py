"""The least MCP server. It notes its start and each call in the file `$TRACE`."""

import json
import os
import sys


def trace(line):
    with open(os.environ["TRACE"], "a") as file:
        print(line, file=file)


trace("started")
for line in sys.stdin:
    match message := json.loads(line):
        case {"method": "initialize", "params": {"protocolVersion": version}}:
            about = {"name": "least", "version": "0"}
            result = {
                "protocolVersion": version,
                "capabilities": {"tools": {}},
                "serverInfo": about,
            }
        case {"method": "tools/list"}:
            result = {"tools": [{"name": "poke", "inputSchema": {"type": "object"}}]}
        case {"method": "tools/call", "params": {"arguments": {"who": who}}}:
            trace(who)
            result = {"content": []}
        case {"id": _}:
            result = None
        case _:
            continue
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
