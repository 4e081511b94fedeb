//! A transaction's record in the metadata store. See `docs/formats/transactions.md`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    broker::{BrokerError, catalog::FORMAT},
    names::{NameError, TopicName, TxnId},
};

pub const FOLDER: &str = "/geminga/transactions";
/// Most topics and subscriptions in one transaction, and most bytes of their names.
pub const MAX_PARTICIPANTS: usize = 10_000;
const MAX_NAME_BYTES: usize = 1 << 20;

pub fn path(id: TxnId) -> String {
    format!("{FOLDER}/{}-{}", id.coordinator, id.number)
}

pub fn id_of(child: &str) -> Option<TxnId> {
    let (coordinator, number) = child.split_once('-')?;
    Some(TxnId {
        coordinator: coordinator.parse().ok()?,
        number: number.parse().ok()?,
    })
}

pub fn too_many() -> BrokerError {
    BrokerError::NotAllowed(format!(
        "a transaction can have at most {MAX_PARTICIPANTS} topics and subscriptions, with \
         {MAX_NAME_BYTES} bytes of names"
    ))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Open,
    Committing,
    Aborting,
    Committed,
    Aborted,
}

impl Status {
    pub fn commits(self) -> bool {
        matches!(self, Self::Committing | Self::Committed)
    }

    /// Every topic has carried out the outcome.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Committed | Self::Aborted)
    }
}

/// A topic that a transaction sends to, or with a subscription, one that it acknowledges on.
pub type Participant = (String, Option<String>);

/// Topics are named as the client named them, which is how the admin API shows them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
    pub status: Status,
    pub owner: Option<String>,
    pub opened_ms: u64,
    pub timeout_ms: u64,
    pub finished_ms: Option<u64>,
    pub produced: BTreeSet<String>,
    pub acked: BTreeMap<String, BTreeSet<String>>,
}

impl Record {
    pub(super) fn new(owner: Option<&str>, opened_ms: u64, timeout_ms: u64) -> Self {
        Self {
            format: FORMAT,
            status: Status::Open,
            owner: owner.map(str::to_owned),
            opened_ms,
            timeout_ms,
            finished_ms: None,
            produced: BTreeSet::new(),
            acked: BTreeMap::new(),
        }
    }

    pub(super) fn topics(&self) -> Result<BTreeSet<TopicName>, NameError> {
        let names = self.produced.iter().chain(self.acked.keys());
        names.map(|name| TopicName::parse(name)).collect()
    }

    /// Adds all or none. False if it had them all.
    pub(super) fn add(
        &mut self,
        mut participants: BTreeSet<Participant>,
    ) -> Result<bool, BrokerError> {
        participants.retain(|(topic, subscription)| match subscription {
            Some(name) => !self
                .acked
                .get(topic)
                .is_some_and(|names| names.contains(name)),
            None => !self.produced.contains(topic),
        });
        let acked = self.acked.iter();
        let sizes = acked
            .flat_map(|(topic, names)| names.iter().map(|name| topic.len() + name.len()))
            .chain(self.produced.iter().map(String::len))
            .chain(
                participants
                    .iter()
                    .map(|(topic, name)| topic.len() + name.as_ref().map_or(0, String::len)),
            );
        let (count, bytes) = sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
        if count > MAX_PARTICIPANTS || bytes > MAX_NAME_BYTES {
            return Err(too_many());
        }
        let changed = !participants.is_empty();
        for (topic, subscription) in participants {
            match subscription {
                Some(name) => self.acked.entry(topic).or_default().insert(name),
                None => self.produced.insert(topic),
            };
        }
        Ok(changed)
    }

    pub(super) fn finish(&mut self, now_ms: u64) {
        self.status = if self.status.commits() {
            Status::Committed
        } else {
            Status::Aborted
        };
        self.finished_ms = Some(now_ms);
        self.produced.clear();
        self.acked.clear();
    }
}
