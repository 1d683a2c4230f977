"""The public HTTP schema may grow, but not break.

After adding to it, run this file as a script to add the new entries to the snapshot.
"""

import json
from pathlib import Path

import pytest

import service

SNAPSHOT = Path(__file__).with_name("http_contract.json")


def contract(document):
    """Each route, body and field as "ROUTE PART.FIELD": "its types", with a "!" where it is required."""
    entries = {}

    def walk(name, schema, required):
        choices = list(alternatives(schema))
        types = {choice.get("type", "any") for choice in choices} | set(entries.get(name, "").split())
        entries[name] = " ".join(sorted(types | ({"!"} if required else set())))
        for choice in choices:
            for field, inner in choice.get("properties", {}).items():
                walk(f"{name}.{field}", inner, field in choice.get("required", []))
            for key, mark in (("items", "[]"), ("additionalProperties", "{}")):
                if isinstance(choice.get(key), dict):
                    walk(name + mark, choice[key], False)

    def alternatives(schema):
        if "$ref" in schema:
            yield from alternatives(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
        elif options := schema.get("anyOf") or schema.get("oneOf"):
            for option in options:
                yield from alternatives(option)
        else:
            yield schema

    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            for part, body in {"request": operation.get("requestBody", {}), **operation["responses"]}.items():
                for media_type, content in body.get("content", {}).items():
                    walk(f"{method.upper()} {path} {part} {media_type}", content.get("schema", {}), False)
    return entries


def breaks(promised, current):
    found = [f"{name} is gone" for name in promised.keys() - current.keys()]
    for name, now in current.items():
        before, after = set(promised.get(name, "").split()), set(now.split())
        is_input, is_known = " request " in name, name in promised
        if is_input and "!" in after - before and name.rpartition(".")[0] in promised:
            found.append(f"{name} is newly required")
        elif is_known and is_input and before - after - {"!"}:
            found.append(f"{name} takes fewer types")
        elif is_known and not is_input and (after - before - {"!"} or "!" in before - after):
            found.append(f"{name} may now be missing, or of another type")
    return sorted(found)


@pytest.fixture
def document(client):
    return client.get("/docs.json").json()


def test_the_served_schema_keeps_its_promises(document):
    assert breaks(json.loads(SNAPSHOT.read_text()), contract(document)) == []


def rename(record, field):
    record["properties"]["other"] = record["properties"].pop(field)


def add(record, required):
    record["properties"]["extra"] = {"type": "string"}
    record["required"] += ["extra"] * required


@pytest.mark.parametrize(
    ("record", "change", "complaint"),
    [
        ("Prediction", lambda record: rename(record, "label"), "label is gone"),
        ("ConceptPrediction", lambda record: record["required"].remove("name"), "may now be missing"),
        ("Prediction", lambda record: record["properties"]["logit"].update(type="string"), "another type"),
        ("PredictRequest", lambda record: rename(record, "suggest"), "suggest is gone"),
        ("PredictRequest", lambda record: record["required"].append("top_k"), "top_k is newly required"),
        ("InterveneRequest", lambda record: add(record, required=True), "extra is newly required"),
        ("InterveneRequest", lambda record: record["properties"]["overrides"]["anyOf"].pop(), "fewer types"),
        ("InterveneRequest", lambda record: add(record, required=False), None),
        ("Prediction", lambda record: add(record, required=True), None),
    ],
)
def test_the_guard_tells_a_break_from_an_addition(document, record, change, complaint):
    promised = contract(document)
    change(document["components"]["schemas"][record])
    found = breaks(promised, contract(document))
    assert any(complaint in line for line in found) if complaint else not found


def test_the_guard_misses_no_route(document):
    promised = contract(document)
    del document["paths"]["/intervene"]
    assert "POST /intervene request application/json is gone" in breaks(promised, contract(document))


if __name__ == "__main__":
    kept = json.loads(SNAPSHOT.read_text())
    SNAPSHOT.write_text(
        json.dumps(contract(service.svc.openapi_spec) | kept, indent=1, sort_keys=True) + "\n"
    )
