//! The properties in a log's metadata node. The broker's own and the user's share one map, as in
//! Pulsar, so a user's key that could pass for one of the broker's is stored behind a prefix.

use std::collections::BTreeMap;

/// Pulsar's key for the index of the last message, which outlives the trimming of that message.
pub(super) const INDEX: &str = "index";
/// Wall-clock milliseconds of the node's first and latest write.
pub(super) const CREATED: &str = "geminga.created.v1";
pub(super) const MODIFIED: &str = "geminga.modified.v1";
/// When an entry was last confirmed, which outlives that entry too.
pub(super) const WRITTEN: &str = "geminga.written.v1";
/// In a cluster, the number that the topic's owner drew on loading it.
pub(super) const OWNER: &str = "geminga.owner.v1";
/// Ledgers below this id have been asked to go to tiered storage.
pub(super) const OFFLOAD_BEFORE: &str = "geminga.offloadBefore.v1";
const ESCAPE: &str = "geminga.user.";

type Properties = BTreeMap<String, String>;

fn is_reserved(key: &str) -> bool {
    [INDEX, "pulsar.topic.epoch"].contains(&key) || key.starts_with("geminga.")
}

fn user_key(stored: &str) -> Option<&str> {
    let plain = || Some(stored).filter(|key| !is_reserved(key));
    stored.strip_prefix(ESCAPE).or_else(plain)
}

pub(super) fn of_user(stored: &Properties) -> Properties {
    let own = |(key, value): (&String, &String)| Some((user_key(key)?.to_owned(), value.clone()));
    stored.iter().filter_map(own).collect()
}

/// Replaces all of the user's.
pub(super) fn set_user(stored: &mut Properties, user: Properties) {
    stored.retain(|key, _| user_key(key).is_none());
    stored.extend(
        user.into_iter()
            .map(|(key, value)| match is_reserved(&key) {
                true => (format!("{ESCAPE}{key}"), value),
                false => (key, value),
            }),
    );
}

pub(super) fn number(stored: &Properties, key: &str) -> Option<u64> {
    stored.get(key)?.parse().ok()
}
