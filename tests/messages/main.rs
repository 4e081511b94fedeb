//! Moving subscriptions, reading messages and publishing over REST, against the real binary.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../compaction/messages.rs"]
mod messages;

mod finding;
mod moving;
mod producing;
mod showing;

use messages::path;
use serde_json::{Value, json};
use support::{Broker, Id, Response};

const NAMESPACE: &str = "/admin/v2/namespaces/public/default";

fn at(id: Id) -> Value {
    json!({ "ledgerId": id.ledger, "entryId": id.entry })
}

fn within(id: Id, batch_index: i32, excluded: bool) -> Value {
    json!({ "ledgerId": id.ledger, "entryId": id.entry, "batchIndex": batch_index, "excluded": excluded })
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers[format!("x-pulsar-{name}")]
        .to_str()
        .unwrap()
}

impl Broker {
    /// POSTs to a route of subscription `s`.
    fn act(&self, topic: &str, action: &str, body: Value) -> Response {
        self.post(
            &path(topic, &format!("subscription/s/{action}")),
            &body.to_string(),
        )
    }

    fn partitioned(&self, topic: &str, partitions: u32) {
        self.put(&path(topic, "partitions"), &partitions.to_string())
            .expect(204);
    }
}
