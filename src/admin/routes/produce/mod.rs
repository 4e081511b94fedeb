//! Publishing over REST. Whatever can be refused is refused before the first message is sent.

pub(super) mod large;
mod request;
mod sender;

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{Request, State},
    http::StatusCode,
};
use futures_util::{FutureExt, future::join_all};
use prost::Message;
use serde_json::{Value, json};

use super::subscriptions::partition_index;
use crate::{
    admin::{
        error::{Refusal, Reply},
        extract::{Segments, TopicPath},
        permission::Need,
        table::Routes,
    },
    auth::Origin,
    broker::{Broker, BrokerError, peers::calls, schema::Text, serving::Owner},
    names::TopicName,
};
use large::LargeBody;
use request::Messages;
use sender::{Author, Draft, DraftText, Outcome, Sender, take_turn};

const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_NAME_BYTES: usize = 1024;
/// Pulsar's code for a message that has failed.
const FAILED: u8 = 2;

pub fn add(routes: &mut Routes) {
    for tail in ["", "/partitions/{partition}"] {
        routes
            .at(format!(
                "/topics/{{domain}}/{{tenant}}/{{namespace}}/{{topic}}{tail}"
            ))
            .post(Need::Produce, produce);
    }
}

async fn produce(
    State(broker): State<Broker>,
    Extension(origin): Extension<Arc<Origin>>,
    TopicPath(mut name): TopicPath,
    path: Segments,
    request: Request,
) -> Reply<Value> {
    if path.has("{partition}") {
        if name.as_partition().is_some() {
            return Err(Refusal::bad_request(format!(
                "{name} is a partition already"
            )));
        }
        name = name.partition(path.number("{partition}")?)?;
    }
    let mut body = LargeBody::read(request, MAX_BODY_BYTES).await?;
    let mut request: Messages = body.take_json("a list of messages to publish")?;
    let producer_name = request.producer_name.take().filter(|it| !it.is_empty());
    if producer_name
        .as_ref()
        .is_some_and(|it| it.len() > MAX_NAME_BYTES)
    {
        return Err(Refusal::bad_request(format!(
            "producerName is over {MAX_NAME_BYTES} bytes"
        )));
    }
    let logs = broker.kind(&name).await?.logs(&name)?;
    // The turns of a deduplicated producer are kept by one broker.
    broker.require_owner(&logs[0]).await?;
    let contexts = Vec::from_iter(request.messages.0.iter_mut().map(|it| it.context.take()));
    let (version, drafts) = draft(&broker, &name, request).await?;

    let is_deduplicated = name.is_persistent() && broker.topic_policy(&name).await?.deduplication;
    let _turn = match is_deduplicated {
        true => Some(take_turn(&name, producer_name.as_deref()).await?),
        false => None,
    };
    let author = Author {
        name: producer_name,
        address: format!("/{}", origin.address),
        is_deduplicated,
    };
    let outcomes = publish(&broker, &logs, &author, drafts).await?;
    let results = outcomes.into_iter().zip(logs.iter().cycle()).zip(contexts);
    let results = results.map(|((outcome, log), context)| {
        let partition = partition_index(log);
        let mut result = match outcome {
            Ok(at) => json!({ "messageId": format!("{at}:{partition}"), "errorCode": 0 }),
            Err(error) => json!({
                "messageId": partition.to_string(),
                "errorCode": FAILED,
                "errorMsg": error.to_string(),
            }),
        };
        result["schemaVersion"] = version.into();
        if let Some(context) = context {
            result["context"] = context.0.into();
        }
        result
    });
    Ok(Json(json!({
        "messagePublishResults": Value::from_iter(results),
        "schemaVersion": version,
    })))
}

/// Encodes the messages, and only then registers their schema. Returns its version with them.
async fn draft(
    broker: &Broker,
    name: &TopicName,
    mut request: Messages,
) -> Result<(i64, Vec<Draft>), Refusal> {
    let known = request.schema_version.filter(|&it| it >= 0);
    let schema = match known {
        Some(_) => broker.schema(name, known).await?.schema.clone(),
        None => request.schema()?,
    };
    let texts = request.messages.0.iter_mut().map(|it| Text {
        key: it.key.take().map(|it| it.0),
        value: it.payload.take().map(|it| it.0),
    });
    let encoded = broker.encode_messages(&schema, texts.collect()).await?;
    let limit = broker.config().messaging.max_message_size as usize;
    let (now_ms, mut drafts) = (broker.clock().now_ms(), Vec::new());
    for (index, (message, encoded)) in request.messages.0.into_iter().zip(encoded).enumerate() {
        let sequence_id = message.sequence_id;
        let (metadata, payload) = message.assemble(encoded, now_ms)?;
        if metadata.encoded_len() + payload.len() > limit {
            let reason = format!("message {index} is over the {limit} bytes of maxMessageSize");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        drafts.push(Draft {
            metadata,
            payload,
            sequence_id,
        });
    }
    let version = match known {
        Some(version) => version,
        None => broker.register_producer_schema(name, &schema).await?,
    };
    for draft in &mut drafts {
        draft.metadata.schema_version = Some(version.to_be_bytes().into());
    }
    Ok((version, drafts))
}

/// As in Pulsar, the partitions take the messages in turn, starting with the first.
async fn publish(
    broker: &Broker,
    logs: &[TopicName],
    author: &Author,
    drafts: Vec<Draft>,
) -> Result<Vec<Outcome>, Refusal> {
    let count = drafts.len();
    let mut shares = Vec::from_iter(logs.iter().take(count).map(|_| Vec::new()));
    for (index, draft) in drafts.into_iter().enumerate() {
        shares[index % logs.len()].push(draft);
    }
    let mut sends = Vec::new();
    for (log, share) in logs.iter().zip(shares) {
        sends.push(match broker.owner_of(log).await? {
            Owner::Here => Sender::prepare(broker, log, author, share)
                .await?
                .send()
                .boxed(),
            // One try, since another could store the messages twice.
            Owner::There(owner) => {
                let (count, drafts) = (share.len(), share.iter().map(Draft::to_text).collect());
                let call = Publish {
                    log: log.clone(),
                    author: author.clone(),
                    drafts,
                };
                async move {
                    broker
                        .ask(&owner, call)
                        .await
                        .unwrap_or_else(|error| vec![Err(error); count])
                }
                .boxed()
            }
        });
    }
    let sent = join_all(sends).await;
    let outcome = |index: usize| sent[index % logs.len()][index / logs.len()].clone();
    Ok((0..count).map(outcome).collect())
}

calls! {
    Publish "publish" { log: TopicName, author: Author, drafts: Vec<DraftText> } -> Vec<Outcome> = |broker| {
        let drafts = drafts.iter().map(Draft::from_text).collect::<Result<_, _>>()?;
        let outcomes = Sender::prepare(broker, &log, &author, drafts).await?.send().await;
        Ok(outcomes.into_iter().map(|it| it.map_err(BrokerError::portable)).collect())
    };
}
