//! Kinds of topic, lists of them, and what an operator does to them, on the real binary.

#[path = "../support/mod.rs"]
mod support;

mod kinds;
mod operations;
mod patterns;

use serde_json::Value;
use support::Broker;

/// `~` stands for the default namespace's persistent topics, and `^` for its non-persistent ones.
fn path(short: &str) -> String {
    short
        .replace('~', "/admin/v2/persistent/public/default")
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
