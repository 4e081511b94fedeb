//! Sending a function one message, and waiting for what it makes of it.

use std::{future::poll_fn, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use prost::Message;
use tokio::time::{sleep, timeout};

use super::Spec;
use crate::{
    broker::{Access, BrokerError, functions::FunctionRecord},
    names::{Position, TopicName},
    protocol::{Unpacker, proto::MessageIdData},
    websocket::{Failure, Outgoing, Publisher, Publishing, Route},
};

const PATIENCE: Duration = Duration::from_secs(10);
const POLL_PAUSE: Duration = Duration::from_millis(50);

/// The caller needs the rights to produce the input and to consume the output. Without a persistent
/// output topic the result is empty.
pub async fn trigger(
    route: Arc<Route>,
    record: &FunctionRecord,
    topic: Option<&str>,
    payload: Vec<u8>,
) -> Result<Vec<u8>, Failure> {
    let (broker, inputs) = (&route.broker, &record.reach.consumes);
    let parse = |name: &str| TopicName::parse(name).map_err(BrokerError::from);
    let input = match (topic.map(parse).transpose()?, &inputs[..]) {
        (Some(named), _) if inputs.contains(&named) || !record.reach.patterns.is_empty() => named,
        (None, [only]) => only.clone(),
        _ => {
            return Err(Failure::new(
                400,
                "`topic` must name one of the function's inputs",
            ));
        }
    };
    let mut ends = Vec::new();
    if let Some(output) = Spec::of(&record.config)?
        .output
        .as_deref()
        .map(parse)
        .transpose()?
        .filter(TopicName::is_persistent)
    {
        broker
            .authorize(&route.caller, Access::Inspect(&output))
            .await?;
        let count = broker.partitions(&output, true).await?;
        for log in output.logs(count).map_err(BrokerError::from)? {
            let end = broker.end_of(&log).await.unwrap_or(Position::EARLIEST);
            ends.push((log, end, Unpacker::default()));
        }
    }
    let mut publisher = Publisher::open(route.clone(), input, Publishing::default()).await?;
    publisher.send(
        Outgoing {
            payload,
            ..Default::default()
        },
        (),
    );
    let sent = poll_fn(|context| publisher.poll(context))
        .await?
        .1
        .map_err(|why| Failure::new(500, why))?;
    let is_cause = |(key, value): (String, String)| {
        let id = STANDARD
            .decode(value)
            .ok()
            .and_then(|it| MessageIdData::decode(&*it).ok());
        key == "__pfn_input_msg_id__" && id.is_some_and(|it| it.position() == sent.position())
    };
    let search = async {
        let mut result = ends.is_empty().then(Vec::new);
        while result.is_none() {
            sleep(POLL_PAUSE).await;
            for (log, from, unpacker) in &mut ends {
                let Ok(mut window) = broker.window(log, 0..=u64::MAX).await else {
                    continue;
                };
                window.start_at(*from);
                while let Ok(Some(entries)) = window.next().await {
                    for entry in entries {
                        *from = entry.position().next();
                        let _ = unpacker.unpack(entry.position(), entry.body(), |message| {
                            if message.properties().any(is_cause) {
                                result = Some(message.payload.unwrap_or_default().to_vec());
                            }
                        });
                    }
                }
            }
        }
        result.unwrap_or_default()
    };
    timeout(PATIENCE, search)
        .await
        .map_err(|_| Failure::new(408, "the function has given no result within 10 s"))
}
