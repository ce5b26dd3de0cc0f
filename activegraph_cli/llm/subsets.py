"""The parts of JSON Schema that the providers can enforce. The answer is always checked against the whole schema."""

from __future__ import annotations

from typing import Any

from activegraph_cli.jsontext import Pairs, dumps, parse

_DEFINITIONS = ("$defs", "definitions")
_FORMATS = {"date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid"}
_OPENAI_KEYWORDS = {
    *_DEFINITIONS,
    *("$ref", "$schema", "additionalProperties", "anyOf", "const", "description", "enum", "exclusiveMaximum"),
    *("exclusiveMinimum", "format", "items", "maxItems", "maximum", "minItems", "minimum", "multipleOf", "pattern"),
    *("properties", "required", "title", "type"),
}


def is_strict_for_openai(schema: str) -> bool:
    """Whether OpenAI accepts the schema with `strict`.

    Other schemas are not adapted, since that would make their optional members required.
    """
    root = parse(schema)
    return _is_strict(root) and dict(root).get("type") == "object" and "anyOf" not in dict(root)


def _is_strict(schema: object) -> bool:
    if not isinstance(schema, Pairs):
        return False
    node: dict[str, Any] = dict(schema)
    if "$ref" in node:
        return len(node) == 1 and _is_plain_reference(node["$ref"])
    if not node.keys() <= _OPENAI_KEYWORDS or not node.keys() & {"type", "anyOf"}:
        return False
    if "format" in node and node["format"] not in _FORMATS:
        return False
    types = _types_of(node)
    if "object" in types:
        if node.get("additionalProperties") is not False or "properties" not in node:
            return False
        if set(node.get("required", ())) != dict(node["properties"]).keys():
            return False
    children = [child for keyword in ("properties", *_DEFINITIONS) for _, child in _named(node.get(keyword))]
    children += node.get("anyOf", []) + ([node.get("items")] if "array" in types else [])
    return all(map(_is_strict, children))


class _Inexpressible(Exception):
    """Raised for a schema that cannot be narrowed without forbidding answers that it is meant to allow."""


def narrowed_for_anthropic(schema: str) -> dict[str, object] | None:
    """The schema in the subset that Anthropic enforces, or None if it cannot be put that way.

    As in Anthropic's SDK, objects are closed, and what the API cannot enforce moves into the descriptions.
    """
    try:
        return _narrowed(parse(schema))
    except _Inexpressible:
        return None


def _narrowed(schema: object) -> dict[str, object]:
    if not isinstance(schema, Pairs):
        raise _Inexpressible
    rest: dict[str, Any] = {keyword: value for keyword, value in schema if keyword not in ("$schema", "$comment")}
    kept: dict[str, Any] = {keyword: _each_narrowed(rest.pop(keyword)) for keyword in _DEFINITIONS if keyword in rest}
    kept |= _taken(rest, "description")
    if "$ref" in rest:
        if not _is_plain_reference(rest["$ref"]):
            raise _Inexpressible
        return kept | _taken(rest, "$ref")
    kept |= _taken(rest, "title") | _kind_taken(rest)
    types = _types_of(kept)
    if "object" in types:
        kept |= _members_taken(rest)
    if "string" in types and rest.get("format") in {*_FORMATS, "uri"}:
        kept |= _taken(rest, "format")
    if "array" in types:
        if "prefixItems" in rest:
            raise _Inexpressible
        if "items" in rest:
            kept["items"] = _narrowed(rest.pop("items"))
        if rest.get("minItems") in ("0", "1"):
            kept |= _taken(rest, "minItems")
    if rest:
        notes = "{" + ", ".join(f"{keyword}: {dumps(value)}" for keyword, value in rest.items()) + "}"
        kept["description"] = f"{kept['description']}\n\n{notes}" if "description" in kept else notes
    return kept


def _kind_taken(rest: dict[str, Any]) -> dict[str, object]:
    """Take from `rest` the keywords that say which kind of value it is: literals, alternatives or a type."""
    literals = rest.get("enum", []) + ([rest["const"]] if "const" in rest else [])
    if literals and not any(isinstance(literal, (Pairs, list)) for literal in literals):
        rest.pop("type", None)
        return _taken(rest, "enum", "const")
    for keyword, sent_as in (("anyOf", "anyOf"), ("oneOf", "anyOf"), ("allOf", "allOf")):
        if keyword in rest:
            # Once closed, the parts would forbid each other's members.
            if "properties" in rest or (keyword == "allOf" and len(rest[keyword]) > 1):
                raise _Inexpressible
            rest.pop("type", None)
            return {sent_as: [_narrowed(variant) for variant in rest.pop(keyword)]}
    if "type" not in rest:
        raise _Inexpressible
    return _taken(rest, "type")


def _members_taken(rest: dict[str, Any]) -> dict[str, object]:
    properties = _each_narrowed(rest.pop("properties", Pairs()))
    others = rest.pop("additionalProperties", None)
    is_a_map = "patternProperties" in rest or isinstance(others, Pairs) or (not properties and others is not False)
    if is_a_map or not set(rest.get("required", ())) <= properties.keys():
        raise _Inexpressible
    return {"properties": properties, "additionalProperties": False} | _taken(rest, "required")


def _each_narrowed(named: object) -> dict[str, object]:
    return {name: _narrowed(child) for name, child in _named(named)}


def _named(schemas: object) -> Pairs:
    return schemas if isinstance(schemas, Pairs) else Pairs()


def _taken(rest: dict[str, Any], *keywords: str) -> dict[str, object]:
    return {keyword: rest.pop(keyword) for keyword in keywords if keyword in rest}


def _types_of(node: dict[str, Any]) -> list[object]:
    return node["type"] if isinstance(node.get("type"), list) else [node.get("type")]


def _is_plain_reference(reference: str) -> bool:
    return reference == "#" or reference.rpartition("/")[0] in ("#/$defs", "#/definitions")
