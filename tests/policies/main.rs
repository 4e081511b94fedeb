//! Policies, from outside the real binary: their routes, and that each does what it says.

#[path = "../support/mod.rs"]
mod support;

mod bundles;
mod expiry;
mod inactivity;
mod irregular;
mod levels;
mod namespaces;
mod quotas;
mod retention;
mod routes;
mod switches;

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use serde_json::{Value, json};
use support::*;

const NAMESPACE: &str = "/admin/v2/namespaces/public/default";
const TOPICS: &str = "/admin/v2/persistent/public/default";
const MIB: u64 = 1 << 20;

fn retention(minutes: i64, megabytes: i64) -> Value {
    json!({ "retentionTimeInMinutes": minutes, "retentionSizeInMB": megabytes })
}

fn persistence(ensemble: u32, write: u32, ack: u32) -> Value {
    json!({
        "bookkeeperEnsemble": ensemble,
        "bookkeeperWriteQuorum": write,
        "bookkeeperAckQuorum": ack,
        "managedLedgerMaxMarkDeleteRate": 0.0,
    })
}

/// `null` if it is unset.
#[track_caller]
fn read(broker: &Broker, path: &str) -> Value {
    match broker.get(path) {
        response if response.status == 204 => Value::Null,
        response => response.expect(200).json(),
    }
}

/// Each line has a status, a method, a path below `/admin/v2` and perhaps a body. `~` stands for the
/// default namespace, and `@` for its topics.
#[track_caller]
fn script(broker: &Broker, lines: &str) {
    for line in lines.lines().map(str::trim).filter(|it| !it.is_empty()) {
        let words = Vec::from_iter(line.splitn(4, ' ').chain([""]));
        let path = match words[2].split_at(1) {
            ("~", rest) => format!("{NAMESPACE}{rest}"),
            ("@", rest) => format!("{TOPICS}{rest}"),
            _ => format!("/admin/v2/{}", words[2]),
        };
        let response = broker.http(words[1], &path, words[3]);
        assert_eq!(
            response.status.to_string(),
            words[0],
            "{line}: {}",
            response.body
        );
    }
}

/// With segments so small that a few mebibytes show on the disk.
fn small_segments() -> Setup {
    Setup::default().set("journalMaxSizeMB", 2)
}

fn bytes_under(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(it) if it.is_dir() => bytes_under(&entry.path()),
        Ok(it) => it.blocks() * 512,
        Err(_) => 0,
    };
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(size)
        .sum()
}

impl Broker {
    #[track_caller]
    fn set_shared(&self, route: &str, value: Value) {
        self.post(&format!("{NAMESPACE}/{route}"), &value.to_string())
            .expect(204);
    }

    #[track_caller]
    fn set_own(&self, topic: &str, route: &str, value: Value) {
        self.post(&format!("{TOPICS}/{topic}/{route}"), &value.to_string())
            .expect(204);
    }

    #[track_caller]
    fn unload(&self, topic: &str) {
        self.put(&format!("{TOPICS}/{topic}/unload"), "")
            .expect(204);
    }

    /// Sends so many mebibytes and leaves.
    fn fill(&self, topic: &str, mebibytes: u64) -> Vec<Id> {
        let mut producer = self.producer(topic);
        let entry = Outgoing::new(vec![7; MIB as usize / 4]);
        let ids = producer.send_all(vec![entry; mebibytes as usize * 4]);
        producer.close();
        ids
    }

    fn mebibytes_on_disk(&self) -> u64 {
        bytes_under(&self.bookie_dir(0)) / MIB
    }

    fn storage_size(&self, topic: &str) -> u64 {
        self.stats(topic)["storageSize"].as_u64().unwrap()
    }

    /// Loads nothing.
    fn has_topic(&self, topic: &str) -> bool {
        let listed = self.get(TOPICS).expect(200).json();
        listed
            .as_array()
            .unwrap()
            .contains(&full_name(topic).into())
    }

    /// Metrics cover only the topics that are in memory.
    fn is_loaded(&self, topic: &str) -> bool {
        let label = format!("topic=\"{}\"", full_name(topic));
        self.get("/metrics").expect(200).body.contains(&label)
    }
}
