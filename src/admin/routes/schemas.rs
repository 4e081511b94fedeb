//! The schema registry. Messaging clients read from it too when their service URL is `http://`,
//! and take 404 for "this topic has no schema".

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::{FromRequest, Request, State},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::produce::large::LargeBody;
use crate::{
    admin::{
        error::{Refusal, Reply},
        extract::{Options, Segments, TopicPath},
        permission::Need,
        table::Routes,
    },
    broker::{
        Broker, BrokerError,
        schema::{MAX_SCHEMA_BYTES, SchemaVersion, key_value, type_name, type_named},
    },
    policy::Compatibility,
    protocol::proto::{KeyValue, Schema, schema::Type},
};

/// Room for the largest schema with its quotes escaped.
const MAX_BODY_BYTES: usize = 2 * MAX_SCHEMA_BYTES;
/// Pulsar's number for no version.
const NO_VERSION: i64 = -1;

pub fn add(routes: &mut Routes) {
    let path = |tail| format!("/admin/v2/schemas/{{tenant}}/{{namespace}}/{{topic}}/{tail}");
    routes
        .at(path("schema"))
        .get(Need::Lookup, latest)
        .post(Need::Produce, upload)
        .delete(Need::TenantAdmin, delete);
    routes
        .at(path("schema/{version}"))
        .get(Need::Lookup, numbered);
    routes.at(path("schemas")).get(Need::Lookup, all);
    routes.at(path("metadata")).get(Need::Lookup, metadata);
    routes
        .at(path("compatibility"))
        .post(Need::TenantAdmin, test);
    routes.at(path("version")).post(Need::Lookup, find);
}

#[derive(Deserialize)]
struct Payload {
    r#type: String,
    schema: Option<String>,
    properties: Option<BTreeMap<String, String>>,
}

/// The schema in a request's body, which may be larger than other routes allow.
struct Posted {
    schema: Schema,
    _body: LargeBody,
}

impl FromRequest<Broker> for Posted {
    type Rejection = Refusal;

    async fn from_request(request: Request, broker: &Broker) -> Result<Self, Refusal> {
        let mut body = LargeBody::read(request, MAX_BODY_BYTES).await?;
        let payload: Payload = body.take_json("a schema")?;
        let schema = broker.with_schema_parser(|| payload.into_schema()).await?;
        Ok(Self {
            schema,
            _body: body,
        })
    }
}

impl Payload {
    fn into_schema(self) -> Result<Schema, BrokerError> {
        let name = self.r#type;
        let invalid =
            |why| BrokerError::InvalidSchema(format!("the {name:.200} schema is not valid: {why}"));
        let kind = type_named(&name).ok_or_else(|| invalid("no such type is stored".into()))?;
        let text = self.schema.unwrap_or_default();
        let properties = self.properties.into_iter().flatten();
        Ok(Schema {
            name: String::new(),
            schema_data: match kind {
                Type::KeyValue => key_value::from_json(&text).map_err(invalid)?,
                _ => text.into_bytes(),
            },
            r#type: kind.into(),
            properties: Vec::from_iter(properties.map(|(key, value)| KeyValue { key, value })),
        })
    }
}

/// Only a pair has to be parsed, so clients that fetch other schemas never wait for a parser.
async fn show(broker: &Broker, version: Arc<SchemaVersion>) -> Result<Value, Refusal> {
    Ok(match version.schema.r#type() {
        Type::KeyValue => broker.with_schema_parser(move || render(&version)).await?,
        _ => render(&version)?,
    })
}

fn render(version: &SchemaVersion) -> Result<Value, BrokerError> {
    let schema = &version.schema;
    let data = match schema.r#type() {
        Type::KeyValue => key_value::to_json(schema).map_err(|why| {
            BrokerError::Storage(format!(
                "schema version {} is damaged: {why}",
                version.number
            ))
        })?,
        _ => String::from_utf8_lossy(&schema.schema_data).into_owned(),
    };
    let properties = schema.properties.iter().map(|it| (&it.key, &it.value));
    Ok(json!({
        "version": version.number,
        "type": type_name(schema.r#type()),
        "timestamp": version.created_ms,
        "data": data,
        "properties": BTreeMap::from_iter(properties),
    }))
}

async fn latest(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Reply<Value> {
    show(&broker, broker.schema(&name, None).await?)
        .await
        .map(Json)
}

async fn numbered(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    path: Segments,
) -> Reply<Value> {
    let version = broker
        .schema(&name, Some(path.number("{version}")?))
        .await?;
    show(&broker, version).await.map(Json)
}

async fn all(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Reply<Value> {
    let mut versions = Vec::new();
    for version in broker.schemas(&name).await? {
        versions.push(show(&broker, version).await?);
    }
    Ok(Json(json!({ "getSchemaResponses": versions })))
}

async fn metadata(State(broker): State<Broker>, TopicPath(name): TopicPath) -> Reply<Value> {
    let positions = broker.schema_positions(&name).await?.into_iter();
    let index = Vec::from_iter(positions.map(|(version, at)| {
        json!({ "version": version, "ledgerId": at.ledger.0, "entryId": at.entry.0 })
    }));
    let missing = || BrokerError::NotFound(format!("schema not found on {name}"));
    Ok(Json(
        json!({ "info": index.last().ok_or_else(missing)?, "index": index }),
    ))
}

async fn upload(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    posted: Posted,
) -> Reply<Value> {
    let number = broker.upload_schema(&name, &posted.schema).await?;
    Ok(Json(json!({ "version": { "version": number } })))
}

async fn delete(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    options: Options,
) -> Reply<Value> {
    let number = broker.delete_schema(&name, options.flag("force")?).await?;
    Ok(Json(json!({ "version": number.unwrap_or(NO_VERSION) })))
}

async fn test(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    posted: Posted,
) -> Reply<Value> {
    let (strategy, compatible) = broker.test_schema(&name, &posted.schema).await?;
    let strategy = match strategy {
        Compatibility::AlwaysCompatible => "ALWAYS_COMPATIBLE",
        Compatibility::AlwaysIncompatible => "ALWAYS_INCOMPATIBLE",
        Compatibility::Backward => "BACKWARD",
        Compatibility::Forward => "FORWARD",
        Compatibility::Full => "FULL",
        Compatibility::BackwardTransitive => "BACKWARD_TRANSITIVE",
        Compatibility::ForwardTransitive => "FORWARD_TRANSITIVE",
        Compatibility::FullTransitive => "FULL_TRANSITIVE",
    };
    Ok(Json(json!({
        "compatibility": compatible,
        "schemaCompatibilityStrategy": strategy,
    })))
}

async fn find(
    State(broker): State<Broker>,
    TopicPath(name): TopicPath,
    posted: Posted,
) -> Reply<Value> {
    let number = broker.find_schema(&name, &posted.schema).await?;
    Ok(Json(json!({ "version": number.unwrap_or(NO_VERSION) })))
}
