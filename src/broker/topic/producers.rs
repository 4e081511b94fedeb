//! A topic's producers, and the answers that they are owed. Answers go out in the order of the
//! sends, which is also the order in which the log confirms them.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::{
        Bound::{Included, Unbounded},
        Range,
    },
    sync::Arc,
};

use tokio::time::Instant;

use super::{
    request::{ProducerId, ProducerRequest, ProducerSpec},
    sends::{Manifest, Sends},
    writes::Writes,
};
use crate::{
    broker::{
        BrokerError,
        link::{Hold, ProducerLink, Reply, SendId},
        meter::{Amount, Meter},
        stats::ProducerStats,
    },
    clock::Now,
    managed_ledger::ManagedLedger,
    names::{Position, REPLICATOR_PREFIX},
    protocol::Marker,
};

pub(super) struct Attached {
    pub spec: ProducerSpec,
    pub link: Arc<dyn ProducerLink>,
    /// Sends that wait for a rate limit, and whatever came after them.
    pub waiting: VecDeque<ProducerRequest>,
    published: Meter,
}

/// Sends that are in the log's hands.
struct Receipts {
    sends: Manifest,
    /// How many of `sends` have had their receipt.
    confirmed: usize,
    amount: Amount,
    read_at: Instant,
    appended_at: Instant,
}

/// Sends that have just become durable, at consecutive positions.
pub(super) struct Confirmed<'a> {
    pub first: Position,
    pub manifest: &'a Manifest,
    pub indexes: Range<usize>,
    pub average_bytes: u64,
}

enum Answer {
    Receipts(Receipts),
    /// Its original is among the earlier sends, so its turn comes only once that is durable.
    Duplicate(SendId),
    /// With the cluster that it is from.
    Marker(SendId, Option<Box<(String, Marker)>>),
    Refusal(SendId, Box<BrokerError>),
    /// Tells the client to attach again, or to find out why it cannot.
    Dismissal,
}

enum Owed {
    To(ProducerId, Arc<dyn ProducerLink>, Answer, Option<Hold>),
    /// Someone waits for the earlier sends to be confirmed or to fail.
    Flushed(Reply<()>),
}

pub(super) struct Producers {
    attached: BTreeMap<ProducerId, Box<Attached>>,
    by_name: BTreeMap<String, ProducerId>,
    /// The first, if any, is waiting for the log.
    owed: VecDeque<Owed>,
    /// Those whose turn has come, with the clusters that they are from.
    pub markers: Vec<(String, Marker)>,
    pub published: Meter,
    pub writes: Option<Box<Writes>>,
    /// The size of the sends that are in the log's hands.
    unconfirmed_bytes: u64,
}

impl Producers {
    pub fn new(now: Now) -> Self {
        Self {
            attached: BTreeMap::new(),
            by_name: BTreeMap::new(),
            owed: VecDeque::new(),
            markers: Vec::new(),
            published: Meter::new(now),
            writes: None,
            unconfirmed_bytes: 0,
        }
    }

    /// For a topic that has no clients.
    pub fn shrink(&mut self) {
        self.owed.shrink_to_fit();
    }

    pub fn unconfirmed_bytes(&self) -> u64 {
        self.unconfirmed_bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = (ProducerId, &Attached)> {
        self.attached.iter().map(|(&id, it)| (id, &**it))
    }

    pub fn get_mut(&mut self, id: ProducerId) -> Option<&mut Attached> {
        self.attached.get_mut(&id).map(Box::as_mut)
    }

    pub fn len(&self) -> usize {
        self.attached.len()
    }

    pub fn is_empty(&self) -> bool {
        self.attached.is_empty()
    }

    /// Not counting other clusters' replicators.
    pub fn local_count(&self) -> usize {
        let names = self
            .by_name
            .range::<str, _>((Included(REPLICATOR_PREFIX), Unbounded));
        self.len()
            - names
                .take_while(|it| it.0.starts_with(REPLICATOR_PREFIX))
                .count()
    }

    pub fn contains(&self, id: ProducerId) -> bool {
        self.attached.contains_key(&id)
    }

    pub fn first(&self) -> Option<(ProducerId, &Attached)> {
        self.attached.first_key_value().map(|(&id, it)| (id, &**it))
    }

    pub fn named(&self, name: &str) -> Option<(ProducerId, &Attached)> {
        let id = self.by_name.get(name)?;
        Some((*id, &self.attached[id]))
    }

    /// The name must be free.
    pub fn attach(
        &mut self,
        id: ProducerId,
        spec: ProducerSpec,
        link: Arc<dyn ProducerLink>,
        now: Now,
    ) {
        self.by_name.insert(spec.client.name.clone(), id);
        let published = Meter::new(now);
        self.attached.insert(
            id,
            Box::new(Attached {
                spec,
                link,
                waiting: VecDeque::new(),
                published,
            }),
        );
    }

    /// Its waiting and later sends are dropped.
    pub fn remove(&mut self, id: ProducerId) -> Option<Attached> {
        let producer = self.attached.remove(&id)?;
        self.by_name.remove(&producer.spec.client.name);
        if self.attached.is_empty() {
            // Emptied collections keep their memory.
            (self.attached, self.by_name) = Default::default();
        }
        Some(*producer)
    }

    /// Detaches a producer, and tells its client after the receipts that it is owed.
    pub fn dismiss(&mut self, id: ProducerId) {
        if let Some(producer) = self.remove(id) {
            self.owe(Owed::To(id, producer.link, Answer::Dismissal, None));
        }
    }

    pub fn dismiss_all(&mut self) {
        while let Some((id, _)) = self.first() {
            self.dismiss(id);
        }
    }

    /// Dismisses every producer without waiting for anything.
    pub fn abandon(&mut self) {
        self.owed
            .retain(|it| matches!(it, Owed::To(_, _, Answer::Dismissal, _)));
        self.answer_ready();
        self.dismiss_all();
    }

    pub fn publish(
        &mut self,
        id: ProducerId,
        sends: Sends,
        hold: Option<Hold>,
        log: &mut ManagedLedger,
        now: Now,
    ) {
        if sends.is_empty() || !self.contains(id) {
            return;
        }
        let writes = (self.writes).get_or_insert_with(|| Box::new(Writes::new(now.instant)));
        writes.note_sizes(&sends.entries, now.instant);
        let receipts = Receipts {
            amount: sends.amount(),
            sends: sends.manifest,
            confirmed: 0,
            read_at: sends.read_at.unwrap_or(now.instant),
            appended_at: now.instant,
        };
        self.unconfirmed_bytes += receipts.amount.bytes;
        log.append(sends.entries);
        self.owe_to(id, Answer::Receipts(receipts), hold);
    }

    pub fn confirm_duplicate(&mut self, id: ProducerId, send: SendId) {
        self.owe_to(id, Answer::Duplicate(send), None);
    }

    pub fn confirm_marker(&mut self, id: ProducerId, send: SendId, marker: Option<Box<Marker>>) {
        let cluster = self
            .attached
            .get(&id)
            .and_then(|it| it.spec.source_cluster());
        let marker = cluster
            .zip(marker)
            .map(|(cluster, it)| Box::new((cluster.into(), *it)));
        self.owe_to(id, Answer::Marker(send, marker), None);
    }

    pub fn refuse(&mut self, id: ProducerId, send: SendId, error: BrokerError) {
        self.owe_to(id, Answer::Refusal(send, Box::new(error)), None);
    }

    /// Answers once every send so far has been confirmed or has failed.
    pub fn when_flushed(&mut self, reply: Reply<()>) {
        self.owe(Owed::Flushed(reply));
    }

    fn owe_to(&mut self, id: ProducerId, answer: Answer, hold: Option<Hold>) {
        if let Some(producer) = self.attached.get(&id) {
            self.owe(Owed::To(id, producer.link.clone(), answer, hold));
        }
    }

    fn owe(&mut self, owed: Owed) {
        self.owed.push_back(owed);
        self.answer_ready();
    }

    /// The log has made the next `count` entries durable. `note` hears of them before their producers.
    pub fn confirm(
        &mut self,
        mut first: Position,
        mut count: usize,
        now: Now,
        mut note: impl FnMut(&Confirmed<'_>),
    ) {
        while count > 0 {
            let Some(Owed::To(id, link, Answer::Receipts(batch), _hold)) = self.owed.front_mut()
            else {
                unreachable!("the log confirmed an entry that nobody sent");
            };
            let waiting = &batch.sends.ids[batch.confirmed..];
            let sends = &waiting[..count.min(waiting.len())];
            note(&Confirmed {
                first,
                manifest: &batch.sends,
                indexes: batch.confirmed..batch.confirmed + sends.len(),
                average_bytes: batch.amount.bytes / batch.amount.entries,
            });
            link.confirmed(sends, first);
            if let Some(writes) = &mut self.writes {
                let entries = sends.len() as u64;
                writes.note_confirmed(entries, batch.read_at, batch.appended_at, now.instant);
            }
            first.entry.0 += sends.len() as i64;
            count -= sends.len();
            batch.confirmed += sends.len();
            if batch.confirmed == batch.sends.ids.len() {
                self.unconfirmed_bytes -= batch.amount.bytes;
                self.published.record(batch.amount, now);
                if let Some(producer) = self.attached.get_mut(id) {
                    producer.published.record(batch.amount, now);
                }
                self.owed.pop_front();
                self.answer_ready();
            }
        }
    }

    /// The log has dropped every unconfirmed entry. Each producer that lost one hears of its first
    /// loss and is dismissed, so nothing that it sent later can be stored ahead of a resend.
    pub fn fail_pending(&mut self, error: &BrokerError) {
        self.unconfirmed_bytes = 0;
        for owed in std::mem::take(&mut self.owed) {
            let (id, lost) = match &owed {
                Owed::To(id, _, Answer::Receipts(batch), _) => {
                    (*id, batch.sends.ids[batch.confirmed])
                }
                Owed::To(id, _, Answer::Duplicate(send) | Answer::Marker(send, _), _) => {
                    (*id, *send)
                }
                _ => {
                    owed.answer();
                    continue;
                }
            };
            if let Some(producer) = self.remove(id) {
                producer.link.failed(lost, error);
                producer.link.detached();
            }
        }
    }

    fn answer_ready(&mut self) {
        let is_ready = |it: &mut Owed| !matches!(it, Owed::To(_, _, Answer::Receipts(_), _));
        while let Some(mut owed) = self.owed.pop_front_if(is_ready) {
            if let Owed::To(_, _, Answer::Marker(_, marker), _) = &mut owed {
                self.markers.extend(marker.take().map(|it| *it));
            }
            owed.answer();
        }
    }

    pub fn stats(&self, now: Now) -> Vec<ProducerStats> {
        let report = |producer: &Attached| ProducerStats {
            client: producer.spec.client.clone(),
            client_id: producer.spec.client_id,
            access_mode: producer.spec.access.name().into(),
            published: producer.published.traffic(now),
        };
        self.attached
            .values()
            .map(Box::as_ref)
            .map(report)
            .collect()
    }
}

impl Owed {
    fn answer(self) {
        match self {
            Self::To(_, link, Answer::Duplicate(send) | Answer::Marker(send, _), _) => {
                link.confirmed(&[send], Position::EARLIEST)
            }
            Self::To(_, link, Answer::Refusal(send, error), _) => link.failed(send, &error),
            Self::To(_, link, Answer::Dismissal, _) => link.detached(),
            Self::To(_, _, Answer::Receipts(_), _) => {}
            Self::Flushed(reply) => reply.send(Ok(())),
        }
    }
}
