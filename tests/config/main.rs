//! Settings files, dynamic configuration, and the routes for brokers and clusters, on the real binary.

mod brokers;
mod clusters;
mod dynamic;
mod files;
mod limits;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;
use support::Broker;

/// Each line is a status, a method, a path under `/admin/v2`, and perhaps a body.
#[track_caller]
fn script(broker: &Broker, lines: &str) {
    for line in lines.trim().lines().map(str::trim) {
        let parts = Vec::from_iter(line.splitn(4, ' '));
        let path = format!("/admin/v2/{}", parts[2]);
        let response = broker.http(parts[1], &path, parts.get(3).unwrap_or(&""));
        assert_eq!(
            response.status.to_string(),
            parts[0],
            "{line}: {}",
            response.body
        );
        assert!(response.status < 400 || response.json()["reason"].is_string());
    }
}

#[track_caller]
fn read(broker: &Broker, tail: &str) -> Value {
    broker.get(&format!("/admin/v2/{tail}")).expect(200).json()
}
