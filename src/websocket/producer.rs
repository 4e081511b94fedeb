//! The producer endpoint. Every frame gets one answer, and a bad one leaves the socket open.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, ready},
};

use base64::Engine;
use serde_json::{Value, json};

use super::{
    Failure, Outgoing, Publisher, Publishing, Query, Route, Session,
    frames::{BAD_JSON, BAD_PAYLOAD, BASE64, OTHER_ERROR, Publish, id_as_text},
};
use crate::{
    names::TopicName,
    protocol::proto::{CompressionType as Codec, KeyValue, MessageMetadata},
};

const MOST_PENDING: usize = 10_000;
const MAX_REFUSALS: usize = 16;
const MAX_CONTEXT_BYTES: usize = 4096;

pub struct Producer {
    route: Arc<Route>,
    /// A message's token is its `context`.
    publisher: Publisher<Option<String>>,
    refusals: VecDeque<String>,
}

fn answer(context: Option<String>, outcome: Result<String, (u16, String)>) -> String {
    let mut answer = match outcome {
        Ok(id) => json!({ "result": "ok", "messageId": id, "errorCode": 0 }),
        Err((code, why)) => {
            json!({ "result": format!("send-error:{code}"), "errorMsg": why, "errorCode": code })
        }
    };
    if let Some(context) = context {
        answer["context"] = context.into();
    }
    answer.to_string()
}

/// Pulsar reads any scalar where it wants text.
fn plain(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

impl Producer {
    pub async fn open(route: Arc<Route>, topic: TopicName, query: &Query) -> Result<Self, Failure> {
        query.refuse(&["encryptionKeys"])?;
        let batch = query
            .number("batchingMaxMessages")?
            .unwrap_or(1000)
            .clamp(1, MOST_PENDING);
        let pending = query.number("maxPendingMessages")?.filter(|&it| it > 0);
        let codecs = [
            ("NONE", Codec::None),
            ("LZ4", Codec::Lz4),
            ("ZLIB", Codec::Zlib),
            ("ZSTD", Codec::Zstd),
            ("SNAPPY", Codec::Snappy),
        ];
        let settings = Publishing {
            name: query.text("producerName").map(Into::into),
            last_sequence: query.number("initialSequenceId")?,
            timeout: query.millis("sendTimeoutMillis", 30_000)?,
            batching: query
                .flag("batchingEnabled")?
                .then_some((batch, query.millis("batchingMaxPublishDelay", 1)?)),
            most_pending: pending.unwrap_or(1000).min(MOST_PENDING),
            keeps_to_one_partition: query.choice(
                "messageRoutingMode",
                &[("RoundRobinPartition", false), ("SinglePartition", true)],
            )?,
            hashes_by_murmur: query.choice(
                "hashingScheme",
                &[("JavaStringHash", false), ("Murmur3_32Hash", true)],
            )?,
            compression: query.choice("compressionType", &codecs)?,
        };
        let publisher = Publisher::open(route.clone(), topic, settings).await?;
        Ok(Self {
            route,
            publisher,
            refusals: VecDeque::new(),
        })
    }

    fn outgoing(&self, sent: Publish) -> Result<Outgoing, (u16, String)> {
        let payload = sent
            .payload
            .ok_or((BAD_PAYLOAD, "the frame has no payload".to_owned()))?;
        let payload = BASE64
            .decode(payload)
            .map_err(|why| (BAD_PAYLOAD, format!("the payload is not Base64: {why}")))?;
        let millis = |time: Value| {
            let text = plain(time);
            let spelled = || {
                text.parse::<jiff::Timestamp>()
                    .ok()?
                    .as_millisecond()
                    .try_into()
                    .ok()
            };
            text.parse().ok().or_else(spelled).ok_or((
                BAD_PAYLOAD,
                "eventTime is neither milliseconds nor ISO 8601".to_owned(),
            ))
        };
        let after = |ms: i64| ms.saturating_add(self.route.broker.clock().now_ms().cast_signed());
        let properties = sent
            .properties
            .into_iter()
            .flatten()
            .filter(|it| !it.1.is_null());
        let metadata = MessageMetadata {
            properties: properties
                .map(|(key, value)| KeyValue {
                    key,
                    value: plain(value),
                })
                .collect(),
            partition_key: sent.key,
            replicate_to: match sent.disable_replication {
                Some(true) => vec!["__local__".into()],
                _ => sent.replication_clusters.unwrap_or_default(),
            },
            event_time: sent.event_time.map(millis).transpose()?,
            deliver_at_time: sent
                .deliver_after_ms
                .filter(|&it| it > 0)
                .map(after)
                .or(sent.deliver_at.filter(|&it| it > 0)),
            ..Default::default()
        };
        Ok(Outgoing { metadata, payload })
    }
}

impl Session for Producer {
    fn has_room(&self) -> bool {
        self.publisher.has_room() && self.refusals.len() < MAX_REFUSALS
    }

    fn take(&mut self, text: &str) -> Result<(), Failure> {
        let (context, outgoing) = match serde_json::from_str::<Publish>(text) {
            Ok(mut sent) => match sent.context.take().map(plain) {
                Some(long) if long.len() > MAX_CONTEXT_BYTES => (
                    None,
                    Err((
                        BAD_JSON,
                        format!("a context has up to {MAX_CONTEXT_BYTES} bytes"),
                    )),
                ),
                context => (context, self.outgoing(sent)),
            },
            Err(why) => (
                None,
                Err((
                    BAD_JSON,
                    format!("the frame is not the JSON that is expected: {why:.200}"),
                )),
            ),
        };
        match outgoing {
            Ok(outgoing) => self.publisher.send(outgoing, context),
            Err(refusal) => self.refusals.push_back(answer(context, Err(refusal))),
        }
        Ok(())
    }

    fn poll(
        &mut self,
        context: &mut Context<'_>,
        may_answer: bool,
    ) -> Poll<Result<String, Failure>> {
        if !may_answer {
            return Poll::Pending;
        }
        if let Some(refusal) = self.refusals.pop_front() {
            return Poll::Ready(Ok(refusal));
        }
        let (token, outcome) = ready!(self.publisher.poll(context))?;
        Poll::Ready(Ok(answer(
            token,
            outcome
                .map(|id| id_as_text(&id))
                .map_err(|why| (OTHER_ERROR, why)),
        )))
    }

    async fn close(self) {
        self.publisher.close().await;
    }
}
