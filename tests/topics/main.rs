//! Kinds of topic, lists of them, and what an operator does to them, on the real binary.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../transactions/client.rs"]
mod transactions;

mod clearing;
mod internals;
mod kinds;
mod lifecycle;
mod limits;
mod operations;
mod patterns;
mod persistence;

use serde_json::Value;
use support::Broker;

/// `~` stands for the default namespace's persistent topics, `^` for its non-persistent ones,
/// and `@` for the namespace itself.
fn path(short: &str) -> String {
    short
        .replace('~', "/admin/v2/persistent/public/default")
        .replace('@', "/admin/v2/namespaces/public/default")
        .replace('^', "/admin/v2/non-persistent/public/default")
}

/// Each line is the expected status, a method, a path and perhaps a body.
#[track_caller]
fn script(broker: &Broker, lines: &str) {
    for line in lines.trim().lines() {
        let mut parts = line.trim().splitn(4, ' ');
        let mut next = || parts.next().unwrap_or("");
        let status = next();
        let response = broker.http(next(), &path(next()), next());
        assert_eq!(
            response.status.to_string(),
            status,
            "{line}: {}",
            response.body
        );
    }
}

#[track_caller]
fn read(broker: &Broker, short: &str) -> Value {
    broker.get(&path(short)).expect(200).json()
}

/// One field of each of a topic's ledgers, oldest first.
#[track_caller]
fn ledgers(broker: &Broker, topic: &str, field: &str) -> Vec<i64> {
    let stats = read(broker, &format!("~/{topic}/internalStats"));
    let each = stats["ledgers"].as_array().unwrap().iter();
    each.map(|it| it[field].as_i64().unwrap()).collect()
}

#[track_caller]
fn compact(broker: &Broker, topic: &str) {
    script(broker, &format!("204 PUT ~/{topic}/compaction"));
    support::wait_until("the compaction", || {
        read(broker, &format!("~/{topic}/compaction"))["status"] == "SUCCESS"
    });
}
