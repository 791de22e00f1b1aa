"""The format of the fixtures in release_0_1_0/interfaces, which release 0.1.0 generated. Never regenerate them.

A contract maps each subject (a route's field, an option, a JSON object) to a set of facts (its type, default, enum
values or keys). The current code may add subjects and facts, but must keep every released one.
"""

import json
from collections import defaultdict
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).parent / "release_0_1_0" / "interfaces"
# Released facts that changed on purpose, by subject. CHANGELOG.md explains each.
CHANGED_FACTS = {
    # A share of 0.85 admits more partitions than fit in RAM. An explicit value still applies.
    "settings.workload.cuzk_memory_share": {"default=0.85": "default=null", "number": "null|number"},
    # A launch id is accepted too.
    **{f"POST /api/{name} body.vast_id": {"integer": "integer|string"} for name in ("kill", "drain", "start")},
    "POST /api/directives body.vast_id": {"integer|null": "integer|null|string"},
}


class Contract:
    def __init__(self, name):
        self.name = name
        self.facts = defaultdict(set)

    def add(self, subject, *facts):
        self.facts[subject].update(facts)

    def add_json_keys(self, subject, value):
        """Record the keys of every object in the JSON `value`."""
        if isinstance(value, dict) and value:
            self.add(subject, *value)
            for key, member in value.items():
                self.add_json_keys(f"{subject}.{key}", member)
        elif isinstance(value, list):
            for item in value:
                self.add_json_keys(f"{subject}[]", item)

    def add_schema(self, subject, schema, document, *, is_input):
        """Record a JSON schema, resolving `$ref` in `document`. Only an input's defaults and exact list of required
        properties are recorded, since neither affects the reader of an output."""
        variants = list(_resolve_variants(schema, document))
        if types := {variant["type"] for variant in variants if "type" in variant}:
            self.add(subject, "|".join(sorted(types)))
        if is_input and "default" in schema and not isinstance(schema["default"], dict):
            self.add(subject, f"default={_format_value(schema['default'])}")
        for variant in variants:
            values = [variant["const"]] if "const" in variant else variant.get("enum", ())
            for value in values:
                self.add(subject, f"={value}")
            if is_input and "properties" in variant:
                self.add(subject, f"requires({' '.join(sorted(variant.get('required', ())))})")
            for suffix, child in _list_children(variant):
                self.add_schema(subject + suffix, child, document, is_input=is_input)
            for name in () if is_input else variant.get("required", ()):
                self.add(f"{subject}.{name}", "required")

    def add_openapi(self, document):
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                self._add_operation(f"{method.upper()} {path}", operation, document)

    def _add_operation(self, route, operation, document):
        parameters = operation.get("parameters", ())
        required_names = sorted(parameter["name"] for parameter in parameters if parameter["required"])
        self.add(route, f"id={operation['operationId']}", f"requires({' '.join(required_names)})")
        self.add(route, *operation["responses"])
        for parameter in parameters:
            subject = f"{route} {parameter['in']} {parameter['name']}"
            self.add_schema(subject, parameter["schema"], document, is_input=True)
        for content in operation.get("requestBody", {}).get("content", {}).values():
            self.add_schema(f"{route} body", content["schema"], document, is_input=True)
        for media_type, content in operation["responses"].get("200", {}).get("content", {}).items():
            if content["schema"]:  # FastAPI declares JSON with an empty schema for a route that returns raw bytes
                self.add(route, media_type)
                self.add_schema(f"{route} response", content["schema"], document, is_input=False)

    def find_violations(self):
        released = json.loads((FIXTURE_DIRECTORY / f"{self.name}.json").read_text())
        for subject, released_facts in released.items():
            expected = [CHANGED_FACTS.get(subject, {}).get(fact, fact) for fact in released_facts]
            if subject not in self.facts:
                yield f"{self.name}: `{subject}` is missing"
            elif missing := set(expected) - self.facts[subject]:
                added = self.facts[subject] - set(expected)
                hint = f" and gained {sorted(added)}" if 0 < len(added) <= 10 else ""
                yield f"{self.name}: `{subject}` lost {sorted(missing)}{hint}"


def _resolve_variants(schema, document):
    if "$ref" in schema:
        target = document
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        yield from _resolve_variants(target, document)
    elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
        for alternative in alternatives:
            yield from _resolve_variants(alternative, document)
    else:
        yield schema


def _list_children(schema):
    yield from ((f".{name}", child) for name, child in schema.get("properties", {}).items())
    yield from ((f"[{index}]", child) for index, child in enumerate(schema.get("prefixItems", ())))
    if "items" in schema:
        yield "[]", schema["items"]
    if "propertyNames" in schema:
        yield "{key}", schema["propertyNames"]


def _format_value(value):
    """A default of 5 equals one of 5.0."""
    return f"{value:.15g}" if isinstance(value, float) else json.dumps(value).replace('"', "'")
