//! Pulsar Functions: deploying and controlling them, and their state.

mod form;
mod reports;

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{FromRequestParts, State},
    http::{StatusCode, header::X_CONTENT_TYPE_OPTIONS, request::Parts},
    response::IntoResponse,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use self::form::Form;
use super::{names, websocket::Way};
use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{NamespacePath, Segments},
        permission::Need,
        table::Routes,
    },
    auth::Caller,
    broker::{
        Broker, BrokerError,
        functions::{FunctionName, StateChange},
    },
    functions::{self, Command, Worker},
};

const FUNCTIONS: &str = "/admin/v3/functions/{tenant}/{namespace}";
const FUNCTION: &str = "/admin/v3/functions/{tenant}/{namespace}/{function}";

pub fn add(routes: &mut Routes) {
    let need = Need::Functions;
    let deploy = |updates| move |own, caller, form| deploy(own, caller, form, updates);
    routes.at(FUNCTIONS).get(need, list);
    routes
        .at(FUNCTION)
        .get(need, read)
        .post(need, deploy(false))
        .put(need, deploy(true))
        .delete(need, delete);
    for root in [FUNCTION.to_owned(), format!("{FUNCTION}/{{instance}}")] {
        for (word, command) in [
            ("start", Command::Start),
            ("stop", Command::Stop),
            ("restart", Command::Restart),
        ] {
            let run = async move |own: Function| {
                own.worker.command(&own.name, own.instance, command).await?;
                DONE
            };
            routes.at(format!("{root}/{word}")).post(need, run);
        }
        routes
            .at(format!("{root}/status"))
            .get(need, reports::status);
        routes.at(format!("{root}/stats")).get(need, reports::stats);
    }
    routes.at(format!("{FUNCTION}/trigger")).post(need, trigger);
    routes
        .at(format!("{FUNCTION}/state/{{key}}"))
        .get(need, state)
        .post(need, put_state);
    reports::add_worker_routes(routes);
}

/// Only where functions are turned on.
struct Enabled(Arc<Worker>);

impl FromRequestParts<Broker> for Enabled {
    type Rejection = Refusal;

    async fn from_request_parts(_: &mut Parts, broker: &Broker) -> Result<Self, Refusal> {
        let off = || {
            Refusal::new(
                StatusCode::NOT_IMPLEMENTED,
                "Pulsar Functions are off on this broker: set functionsWorkerEnabled=true",
            )
        };
        broker.worker().map(Self).ok_or_else(off)
    }
}

struct Function {
    worker: Arc<Worker>,
    name: FunctionName,
    instance: Option<u32>,
}

impl FromRequestParts<Broker> for Function {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, broker: &Broker) -> Result<Self, Refusal> {
        let Enabled(worker) = Enabled::from_request_parts(parts, broker).await?;
        let NamespacePath(namespace) = NamespacePath::from_request_parts(parts, broker).await?;
        let path = Segments::from_request_parts(parts, broker).await?;
        Ok(Self {
            worker,
            name: FunctionName::new(namespace, &path.text("{function}")?)?,
            instance: path
                .has("{instance}")
                .then(|| path.number("{instance}"))
                .transpose()?,
        })
    }
}

async fn list(
    _: Enabled,
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
) -> Reply<Vec<String>> {
    broker.check_namespace(&namespace).await?;
    let all = broker.functions().await?.into_iter();
    Ok(names(
        all.filter(|it| it.0.namespace == namespace && !it.1.is_deleted)
            .map(|it| it.0.local),
    ))
}

async fn read(State(broker): State<Broker>, own: Function) -> Reply<Value> {
    Ok(Json(broker.function(&own.name).await?.config))
}

async fn deploy(
    own: Function,
    Extension(caller): Extension<Caller>,
    mut form: Form,
    updates: bool,
) -> Done {
    if form.take("url").is_some() {
        return Err(Refusal::unsupported(
            "fetching a function's code from a URL: upload it as `data`",
        ));
    }
    let config = form.json("functionConfig")?;
    let config = config
        .as_object()
        .cloned()
        .ok_or_else(|| Refusal::bad_request("functionConfig must be an object"))?;
    // Pulsar answers 400 to all of these.
    match own
        .worker
        .deploy((&caller, own.name), config, form.take("data"), updates)
        .await
    {
        Err(
            error @ (BrokerError::Invalid(_)
            | BrokerError::Name(_)
            | BrokerError::AlreadyExists(_)
            | BrokerError::NotFound(_)),
        ) => Err(Refusal::bad_request(error.to_string())),
        outcome => outcome.map_err(Refusal::from).and(DONE),
    }
}

async fn delete(own: Function) -> Done {
    own.worker.delete(&own.name).await?;
    DONE
}

async fn trigger(
    own: Function,
    Way(route): Way,
    mut form: Form,
) -> Result<impl IntoResponse, Refusal> {
    let record = route.broker.function(&own.name).await?;
    let topic = form
        .take("topic")
        .map(|it| String::from_utf8_lossy(&it.1).into_owned());
    let data = form.take("dataStream").or_else(|| form.take("data"));
    let (_, data) = data
        .ok_or_else(|| Refusal::bad_request("the request needs a part `data` or `dataStream`"))?;
    let result = functions::trigger(route, &record, topic.as_deref(), data.into()).await?;
    Ok((
        [(X_CONTENT_TYPE_OPTIONS, "nosniff")],
        String::from_utf8_lossy(&result).into_owned(),
    ))
}

async fn state(State(broker): State<Broker>, own: Function, path: Segments) -> Reply<Value> {
    let (record, key) = (broker.function(&own.name).await?, path.text("{key}")?);
    let missing = || BrokerError::NotFound(format!("key {key:?} doesn't exist"));
    let (value, version) = broker.state(&record, &key).await?.ok_or_else(missing)?;
    let mut shown = json!({ "key": key, "version": version });
    if let Ok(counter) = (*value).try_into() {
        shown["numberValue"] = i64::from_be_bytes(counter).into();
    }
    match str::from_utf8(&value) {
        Ok(text) if !text.starts_with('\0') => shown["stringValue"] = text.into(),
        _ => shown["byteValue"] = STANDARD.encode(&value).into(),
    }
    Ok(Json(shown))
}

async fn put_state(
    State(broker): State<Broker>,
    own: Function,
    path: Segments,
    mut form: Form,
) -> Done {
    let (record, sent) = (broker.function(&own.name).await?, form.json("state")?);
    let bytes = sent["byteValue"]
        .as_str()
        .and_then(|it| STANDARD.decode(it).ok())
        .filter(|it| !it.is_empty());
    let text = || {
        sent["stringValue"]
            .as_str()
            .filter(|it| !it.is_empty())
            .map(Into::into)
    };
    let value = bytes
        .or_else(text)
        .or_else(|| Some(sent["numberValue"].as_i64()?.to_be_bytes().into()));
    let value = value.ok_or_else(|| {
        Refusal::bad_request("the state needs byteValue, stringValue or numberValue")
    })?;
    broker
        .change_state(&record, &path.text("{key}")?, &StateChange::Put(value))
        .await?;
    DONE
}
