//! The schema registry of the real binary, over the wire and over HTTP.

mod support;

use serde_json::{Value, json};
use support::{
    Broker, Producer, Refusal, Subscribe, full_name,
    proto::{base_command::Type as Command, schema::Type, *},
};

const SCHEMAS: &str = "/admin/v2/schemas/public/default/t";
const NAMESPACE: &str = "/admin/v2/namespaces/public/default";

fn record(fields: Value) -> Value {
    json!({"type": "record", "name": "R", "fields": fields})
}

fn first() -> Value {
    record(json!([{"name": "a", "type": "int"}]))
}

fn second() -> Value {
    record(json!([{"name": "a", "type": "int"}, {"name": "b", "type": "int", "default": 0}]))
}

/// Reads the others, which cannot read it.
fn widened() -> Value {
    record(json!([{"name": "a", "type": "long"}]))
}

fn unrelated() -> Value {
    record(json!([{"name": "z", "type": "int"}]))
}

fn avro(definition: Value) -> Schema {
    Schema {
        r#type: Type::Avro.into(),
        schema_data: definition.to_string().into(),
        ..Schema::default()
    }
}

fn of_type(kind: Type) -> Schema {
    Schema {
        r#type: kind.into(),
        ..Schema::default()
    }
}

fn payload(definition: Value) -> String {
    json!({"type": "AVRO", "schema": definition.to_string(), "properties": null}).to_string()
}

fn wire(version: i64) -> Vec<u8> {
    version.to_be_bytes().into()
}

impl Broker {
    fn produce_with(&self, schema: Option<Schema>) -> Result<Vec<u8>, Refusal> {
        let answer = self.connect().request(|request_id| CommandProducer {
            request_id,
            schema,
            ..Producer::command("t")
        })?;
        Ok(answer.producer_success.unwrap().schema_version().into())
    }

    fn consume_with(&self, topic: &str, schema: Schema) -> Result<(), ServerError> {
        let subscribe = Subscribe::shared(topic, "s").with(|it| it.schema = Some(schema));
        self.try_consumer(subscribe).map(drop).map_err(|it| it.code)
    }

    fn get_schema(&self, schema_version: Option<Vec<u8>>) -> Result<Vec<u8>, ServerError> {
        let mut connection = self.connect();
        connection.send(BaseCommand {
            r#type: Command::GetSchema.into(),
            get_schema: Some(CommandGetSchema {
                request_id: 1,
                topic: full_name("t"),
                schema_version,
            }),
            ..Default::default()
        });
        let answer = connection.take(Command::GetSchemaResponse).command;
        let answer = answer.get_schema_response.unwrap();
        let code = answer.error_code();
        answer.schema.map(|it| it.schema_data).ok_or(code)
    }

    fn get_or_create(&self, schema: Schema) -> Result<Vec<u8>, ServerError> {
        let mut connection = self.connect();
        connection.send(BaseCommand {
            r#type: Command::GetOrCreateSchema.into(),
            get_or_create_schema: Some(CommandGetOrCreateSchema {
                request_id: 1,
                topic: full_name("t"),
                schema,
                ..Default::default()
            }),
            ..Default::default()
        });
        let answer = connection.take(Command::GetOrCreateSchemaResponse).command;
        let answer = answer.get_or_create_schema_response.unwrap();
        let code = answer.error_code();
        answer.schema_version.ok_or(code)
    }

    #[track_caller]
    fn ask(&self, method: &str, tail: &str, body: &str) -> Value {
        let response = self.http(method, &format!("{SCHEMAS}/{tail}"), body);
        response.expect(200).json()
    }
}

#[test]
fn producers_register_versions_that_survive_a_crash() {
    let mut broker = Broker::start();
    assert_eq!(broker.get_schema(None), Err(ServerError::TopicNotFound));
    assert_eq!(
        broker.get_or_create(avro(first())),
        Err(ServerError::TopicNotFound)
    );
    assert_eq!(broker.produce_with(Some(avro(first()))), Ok(wire(0)));
    assert_eq!(broker.get_or_create(avro(second())), Ok(wire(1)));
    broker.crash_and_restart();

    let mut pretty = avro(first());
    pretty.schema_data = format!("{:#}", first()).into();
    assert_eq!(broker.produce_with(Some(pretty)), Ok(wire(0)));
    assert_eq!(broker.produce_with(None), Ok(vec![]));
    assert_eq!(broker.get_or_create(of_type(Type::None)), Ok(vec![]));
    let refusal = broker.produce_with(Some(avro(widened()))).unwrap_err();
    assert_eq!(refusal.code, ServerError::IncompatibleSchema);
    assert!(refusal.message.contains("field a of R"), "{refusal:?}");
    assert_eq!(
        broker.get_or_create(of_type(Type::String)),
        Err(refusal.code)
    );

    assert_eq!(broker.get_schema(None), Ok(avro(second()).schema_data));
    assert_eq!(
        broker.get_schema(Some(wire(0))),
        Ok(avro(first()).schema_data)
    );
    assert_eq!(
        broker.get_schema(Some(wire(2))),
        Err(ServerError::TopicNotFound)
    );
    assert_eq!(broker.get_schema(Some(vec![])), Err(refusal.code));
}

#[test]
fn a_consumer_registers_its_schema_only_on_an_idle_topic() {
    let broker = Broker::start();
    let refused = Err(ServerError::IncompatibleSchema);
    let automatic =
        Subscribe::shared("t", "auto").with(|it| it.schema = Some(of_type(Type::AutoConsume)));
    let _automatic = broker.consumer(automatic);
    assert_eq!(broker.consume_with("t", avro(first())), Ok(()));
    assert_eq!(broker.consume_with("t", avro(widened())), Ok(()));
    assert_eq!(broker.consume_with("t", avro(unrelated())), refused);
    assert_eq!(broker.get_schema(None), Ok(avro(first()).schema_data));

    let mut producer = broker.producer("raw");
    assert_eq!(broker.consume_with("raw", avro(first())), refused);
    producer.send("bytes");
    producer.close();
    assert_eq!(broker.consume_with("raw", avro(first())), refused);
    assert_eq!(
        broker.consume_with("raw", of_type(Type::AutoConsume)),
        Ok(())
    );
}

#[test]
fn policies_decide_who_may_add_a_version_and_who_needs_one() {
    let broker = Broker::start();
    let set = |method, policy, value| {
        (broker.http(method, &format!("{NAMESPACE}/{policy}"), value)).expect(204);
    };
    set("POST", "schemaValidationEnforced", "true");
    set("POST", "isAllowAutoUpdateSchema", "false");
    set("PUT", "schemaCompatibilityStrategy", "\"BACKWARD\"");
    assert_eq!(broker.produce_with(None), Ok(vec![]));
    let refusal = broker.produce_with(Some(avro(first()))).unwrap_err();
    assert!(refusal.message.contains("auto updating"), "{refusal:?}");
    broker.ask("POST", "schema", &payload(first()));
    broker.ask("POST", "schema", &payload(widened()));
    assert_eq!(broker.produce_with(Some(avro(widened()))), Ok(wire(1)));
    let refusal = broker.produce_with(None).unwrap_err();
    assert!(refusal.message.contains("validation"), "{refusal:?}");
}

#[test]
fn the_routes_have_pulsars_shapes() {
    let broker = Broker::start();
    let status = |method, tail, body: &str| {
        broker
            .http(method, &format!("{SCHEMAS}/{tail}"), body)
            .status
    };
    assert_eq!(status("GET", "schema", ""), 404);
    assert_eq!(
        broker.ask("GET", "schemas", ""),
        json!({"getSchemaResponses": []})
    );
    for (version, definition) in [(0, first()), (1, second()), (0, first())] {
        let answer = broker.ask("POST", "schema", &payload(definition));
        assert_eq!(answer, json!({"version": {"version": version}}));
    }
    let mut latest = broker.ask("GET", "schema", "");
    assert_eq!(
        broker.ask("GET", "schemas", "")["getSchemaResponses"][1],
        latest
    );
    assert!(latest["timestamp"].take().as_i64().unwrap() > 0);
    let data = second().to_string();
    let expected =
        json!({"version": 1, "type": "AVRO", "timestamp": null, "data": data, "properties": {}});
    assert_eq!(latest, expected);
    assert_eq!(
        broker.ask("GET", "schema/0", "")["data"],
        first().to_string()
    );
    for (definition, version, compatible) in [(second(), 1, true), (unrelated(), -1, false)] {
        let body = payload(definition);
        assert_eq!(
            broker.ask("POST", "version", &body),
            json!({"version": version})
        );
        let verdict = json!({"compatibility": compatible, "schemaCompatibilityStrategy": "FULL"});
        assert_eq!(broker.ask("POST", "compatibility", &body), verdict);
    }
    assert_eq!(status("POST", "schema", &payload(unrelated())), 409);
    assert_eq!(status("POST", "schema", &payload(json!("nonsense"))), 422);
    assert_eq!(status("POST", "schema", r#"{"type":"AUTO_CONSUME"}"#), 422);
    assert_eq!(status("POST", "schema", "{"), 400);
    assert_eq!(status("GET", "schema/x", ""), 400);
    let elsewhere = "/admin/v2/schemas/public/missing/t/schema";
    broker.post(elsewhere, &payload(first())).expect(404);
}

#[test]
fn numbers_continue_after_a_deletion_unless_it_is_forced() {
    let mut broker = Broker::start();
    let add = |broker: &Broker, it| {
        broker.ask("POST", "schema", &payload(it))["version"]["version"].take()
    };
    add(&broker, first());
    assert_eq!(broker.ask("DELETE", "schema", ""), json!({"version": 1}));
    broker.crash_and_restart();
    assert_eq!(
        broker.get_schema(Some(wire(0))),
        Err(ServerError::TopicNotFound)
    );
    assert_eq!(add(&broker, unrelated()), 2);
    let stored = broker.ask("GET", "metadata", "");
    assert_eq!(stored["info"]["version"], 2);
    assert_eq!(stored["index"][1], stored["info"]);
    broker.ask("DELETE", "schema?force=true", "");
    assert_eq!(add(&broker, first()), 0);
}

#[test]
fn a_large_key_value_schema_is_json_over_http_and_binary_on_the_wire() {
    let broker = Broker::start();
    let mut value = first();
    value["doc"] = "x".repeat(1 << 20).into();
    let data = json!({"key": "", "value": value}).to_string();
    let properties = json!({"key.schema.type": "STRING", "value.schema.type": "AVRO"});
    let body = json!({"type": "KEY_VALUE", "schema": data, "properties": properties}).to_string();
    broker.ask("POST", "schema", &body);
    let stored = broker.ask("GET", "schema", "");
    assert!(stored["data"] == data && stored["properties"] == properties);
    assert_eq!(broker.ask("POST", "version", &body)["version"], 0);
    let value = value.to_string();
    let binary = [
        &[0; 4],
        &(value.len() as u32).to_be_bytes(),
        value.as_bytes(),
    ]
    .concat();
    assert!(broker.get_schema(None) == Ok(binary));
}
