"""The contract's structs as JSON Schemas that every host can read: flat, typed and plain."""

from typing import Any

import msgspec

from ..contract.task import Input, Output

Schema = dict[str, Any]

_NULL = {"type": "null"}


class Problem(Output):
    code: str
    message: str


class Failure(Output):
    """The structured content of a call that failed."""

    error: Problem


def input_schema(params: type[Input]) -> Schema:
    """Leaves out the fields that are for the socket only."""
    return _schema_of(params)


def output_schema(result: type[Output]) -> Schema:
    """Admits a failure too, because strict clients check that against it as well."""
    return {"type": "object", "anyOf": [_schema_of(result), _schema_of(Failure)]}


def _schema_of(struct: type[msgspec.Struct]) -> Schema:
    schema = msgspec.json.schema(struct)
    definitions = schema.pop("$defs")
    return _simplify(schema, definitions)


def _simplify(node: Schema, definitions: dict[str, Schema]) -> Schema:
    node = dict(node)
    if "default" in node and node["default"] is None:
        # Optional says it all: a model need not send null, and we never do.
        del node["default"]
        [value] = (choice for choice in node.pop("anyOf") if choice != _NULL)
        node = value | node
    if reference := node.pop("$ref", None):
        struct = definitions[reference.rpartition("/")[2]]
        # A struct's name and docstring were written for programmers.
        node = {key: struct[key] for key in struct if key not in ("title", "description")} | node

    if "properties" in node:
        node["properties"] = {
            name: _simplify(field, definitions)
            for name, field in node["properties"].items()
            if not field.get("x-socket-only")
        }
    if "items" in node:
        node["items"] = _simplify(node["items"], definitions)
    if "anyOf" in node:
        node["anyOf"] = [_simplify(choice, definitions) for choice in node["anyOf"]]
    if "enum" in node:
        node["type"] = "string" if isinstance(node["enum"][0], str) else "integer"
    if "pattern" in node:
        node["pattern"] = node["pattern"].replace(r"\Z", "$")  # the same, in JavaScript
    return node
