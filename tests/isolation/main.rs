//! Rates, limits, the tenant's storage cap and the statistics that show them, from outside the real
//! binary. Each policy is set while its topic is in use.

#[path = "../support/mod.rs"]
mod support;

mod dispatch;
mod groups;
mod limits;
mod publish;
mod stats;
mod storage;

use serde_json::{Value, json};
use support::{
    proto::{ServerError, base_command::Type},
    *,
};

const NAMESPACE: &str = "/admin/v2/namespaces/public/default";
const TOPICS: &str = "/admin/v2/persistent/public/default";
const GROUPS: &str = "/admin/v2/resourcegroups";

/// A topic, and the route of a policy for it: its namespace's, and then another topic's own.
fn levels(shared: &str, own: &str) -> [(String, String); 2] {
    [
        (format!("shared-{shared}"), format!("{NAMESPACE}/{shared}")),
        (format!("own-{own}"), format!("{TOPICS}/own-{own}/{own}")),
    ]
}

#[track_caller]
fn code<T>(outcome: Result<T, Refusal>) -> ServerError {
    outcome.err().expect("a refusal").code
}

fn chunk(index: i32, of: i32, bytes: usize) -> Outgoing {
    let mut chunk = Outgoing::new(vec![0; bytes]);
    let it = &mut chunk.metadata;
    (it.uuid, it.chunk_id, it.num_chunks_from_msg) = (Some("u".into()), Some(index), Some(of));
    chunk
}

fn delayed(ms: i64) -> Outgoing {
    let mut message = Outgoing::new("x");
    message.metadata.deliver_at_time = Some(message.metadata.publish_time.cast_signed() + ms);
    message
}

impl Broker {
    #[track_caller]
    fn set(&self, path: &str, value: Value) {
        self.post(path, &value.to_string()).expect(204);
    }

    #[track_caller]
    fn unset(&self, path: &str) {
        self.delete(path).expect(204);
    }

    #[track_caller]
    fn set_setting(&self, key: &str, value: impl std::fmt::Display) {
        let path = format!("/admin/v2/brokers/configuration/{key}/{value}");
        self.post(&path, "").expect(200);
    }

    #[track_caller]
    fn unload(&self, topic: &str) {
        self.put(&format!("{TOPICS}/{topic}/unload"), "")
            .expect(204);
    }

    /// A number in a topic's statistics, by its JSON pointer. The topic may have a full name.
    #[track_caller]
    fn figure(&self, topic: &str, pointer: &str) -> i64 {
        let path = format!("/admin/v2/{}/stats", full_name(topic).replace("://", "/"));
        let stats = self.get(&path).expect(200).json();
        let figure = stats.pointer(pointer).and_then(Value::as_i64);
        figure.unwrap_or_else(|| panic!("no whole number at {pointer} in {stats}"))
    }

    /// Posts three entries, sees that they wait, and returns the first one's sequence id.
    #[track_caller]
    fn expect_held_back(&self, topic: &str, producer: &mut Producer) -> u64 {
        let figures =
            || ["/publishRateLimitedTimes", "/msgInCounter"].map(|it| self.figure(topic, it));
        let ([waits, stored], first) = (figures(), producer.next);
        (0..3).for_each(|_| producer.try_post("x").unwrap());
        wait_until("the sends to wait", || figures()[0] > waits);
        producer.connection.ping();
        assert_eq!(figures()[1], stored);
        first
    }
}

impl Producer {
    /// Leaves any small rate in debt for longer than a test lasts.
    fn overdraw(&mut self) {
        self.send(Outgoing::batch(5000));
    }

    #[track_caller]
    fn expect_receipts_from(&mut self, first: u64) {
        let ids = Vec::from_iter((first..self.next).map(|it| self.receipt(it)));
        assert!(ids.is_sorted());
    }

    #[track_caller]
    fn refusal_of(&mut self, message: impl Into<Outgoing>) -> ServerError {
        self.try_post(message).unwrap();
        self.try_outcome().unwrap().unwrap_err().error()
    }
}
