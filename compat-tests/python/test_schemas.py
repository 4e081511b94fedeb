import json
from pathlib import Path

from pulsar import IncompatibleSchema
from pulsar.schema import AvroSchema, Integer, JsonSchema, Record, String, StringSchema

from support import eventually, receive, refused, restart

SCHEMAS = json.loads((Path(__file__).parent.parent / "schemas.json").read_text())


class User(Record):
    name = String()
    age = Integer()


def avro(name):
    return AvroSchema(None, SCHEMAS["definitions"][name])


def registry(s, route):
    return s.rest("GET", f"schemas/{s.topic.partition('://')[2]}/{route}")


def accepts(s, name):
    return not refused(IncompatibleSchema, lambda: s.producer(schema=avro(name)))


def round_trip(s, schema, kind, value, other):
    consumer = s.subscribe(schema=schema)
    s.producer(schema=schema).send(value)
    assert receive(consumer, 1)[0].value() == value
    assert registry(s, "schema")["type"] == kind
    assert refused(IncompatibleSchema, lambda: s.producer(schema=other))
    assert refused(IncompatibleSchema, lambda: s.subscribe("other", schema=other))


def test_schema_primitives(s):
    round_trip(s, StringSchema(), "STRING", "héllo", avro("base"))


def test_schema_avro(s):
    round_trip(s, AvroSchema(User), "AVRO", User(name="a", age=3), JsonSchema(User))


def test_schema_json(s):
    round_trip(s, JsonSchema(User), "JSON", User(name="a", age=3), AvroSchema(User))


def test_schema_strategies(s):
    s.own_namespace()
    for index, case in enumerate(SCHEMAS["cases"]):
        s.policy("PUT", "schemaCompatibilityStrategy", case["strategy"])
        s.topic = f"persistent://{s.namespace}/case{index}"
        for name in case["history"]:
            assert accepts(s, name), case
        assert accepts(s, case["next"]) == case["accepted"], case


def test_schema_evolution_across_sigkill(s):
    s.own_namespace()
    s.policy("PUT", "schemaCompatibilityStrategy", "BACKWARD_TRANSITIVE")
    s.subscribe().close()
    for name, value in (("base", {"name": "a"}), ("defaulted", {"name": "b", "age": 3})):
        producer = s.producer(schema=avro(name))
        producer.send(value)
        producer.close()

    restart("SIGKILL")

    assert not accepts(s, "required")
    assert accepts(s, "base")
    assert [found["version"] for found in registry(s, "schemas")["getSchemaResponses"]] == [0, 1]
    messages = receive(s.subscribe(schema=avro("defaulted")), 2)
    assert [m.value() for m in messages] == [{"name": "a", "age": 7}, {"name": "b", "age": 3}]


def test_schema_validation_enforced(s):
    s.own_namespace()
    assert accepts(s, "base")
    assert not refused(IncompatibleSchema, s.producer)
    s.policy("POST", "schemaValidationEnforced", True)
    eventually("a refusal", lambda: refused(IncompatibleSchema, s.producer))
    assert accepts(s, "base")


def test_schema_auto_update_off(s):
    s.own_namespace()
    s.policy("POST", "isAllowAutoUpdateSchema", False)
    assert not accepts(s, "base")
    upload = {
        "type": "AVRO",
        "schema": json.dumps(SCHEMAS["definitions"]["base"]),
        "properties": {},
    }
    s.rest("POST", f"schemas/{s.namespace}/topic/schema", upload)
    assert accepts(s, "base")
    assert not accepts(s, "defaulted")
