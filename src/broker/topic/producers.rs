//! A topic's producers, and the answers that they are owed. Answers go out in the order of the
//! sends, which is also the order in which the log confirms them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::request::{ProducerId, ProducerRequest, ProducerSpec};
use crate::{
    broker::{
        BrokerError,
        link::{Hold, ProducerLink, Reply, SendId},
        meter::Meter,
        stats::ProducerStats,
    },
    clock::Now,
    managed_ledger::{ManagedLedger, NewEntry},
    names::Position,
};

/// Most producers on one topic.
const MAX_PRODUCERS: usize = 100_000;

pub(super) struct Attached {
    pub spec: ProducerSpec,
    pub link: Arc<dyn ProducerLink>,
    published: Meter,
}

/// Sends that are in the log's hands.
struct Receipts {
    producer: ProducerId,
    link: Arc<dyn ProducerLink>,
    sends: Vec<SendId>,
    /// How many of `sends` have had their receipt.
    confirmed: usize,
    messages: u64,
    bytes: u64,
    _hold: Hold,
}

enum Owed {
    Receipts(Receipts),
    Refusal(Arc<dyn ProducerLink>, SendId, Box<BrokerError>, Hold),
    Closed(Reply<()>),
}

pub(super) struct Producers {
    attached: BTreeMap<ProducerId, Attached>,
    by_name: BTreeMap<String, ProducerId>,
    /// The first, if any, is waiting for the log.
    owed: VecDeque<Owed>,
    pub published: Meter,
}

impl Producers {
    pub fn new(now: Now) -> Self {
        Self {
            attached: BTreeMap::new(),
            by_name: BTreeMap::new(),
            owed: VecDeque::new(),
            published: Meter::new(now),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.attached.is_empty()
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
    ) -> Result<(), BrokerError> {
        if self.attached.len() >= MAX_PRODUCERS {
            let reason = format!("the topic has its limit of {MAX_PRODUCERS} producers");
            return Err(BrokerError::NotAllowed(reason));
        }
        self.by_name.insert(spec.client.name.clone(), id);
        let published = Meter::new(now);
        self.attached.insert(
            id,
            Attached {
                spec,
                link,
                published,
            },
        );
        Ok(())
    }

    fn remove(&mut self, id: ProducerId) -> Option<Attached> {
        let producer = self.attached.remove(&id)?;
        self.by_name.remove(&producer.spec.client.name);
        Some(producer)
    }

    /// Detaches a producer and tells its client. Its later sends are dropped.
    pub fn dismiss(&mut self, id: ProducerId) {
        self.remove(id).inspect(|it| it.link.detached());
    }

    pub fn dismiss_all(&mut self) {
        while let Some((&id, _)) = self.attached.first_key_value() {
            self.dismiss(id);
        }
    }

    pub fn handle(&mut self, id: ProducerId, request: ProducerRequest, log: &mut ManagedLedger) {
        let link = self.attached.get(&id).map(|it| it.link.clone());
        let owed = match (request, link) {
            (ProducerRequest::Detach(reply), _) => {
                self.remove(id);
                Owed::Closed(reply)
            }
            (ProducerRequest::Publish(sends, hold), Some(link)) if !sends.is_empty() => {
                let total = |of: fn(&NewEntry) -> u64| sends.entries.iter().map(of).sum();
                let (messages, bytes) =
                    (total(|e| e.messages().into()), total(|e| e.size() as u64));
                log.append(sends.entries);
                Owed::Receipts(Receipts {
                    producer: id,
                    link,
                    sends: sends.ids,
                    confirmed: 0,
                    messages,
                    bytes,
                    _hold: hold,
                })
            }
            (ProducerRequest::Refuse(send, error, hold), Some(link)) => {
                Owed::Refusal(link, send, error, hold)
            }
            (ProducerRequest::Publish(..) | ProducerRequest::Refuse(..), _) => return,
        };
        self.owed.push_back(owed);
        self.answer_ready();
    }

    /// The log has made the next `count` entries durable.
    pub fn confirm(&mut self, mut first: Position, mut count: usize, now: Now) {
        while count > 0 {
            let Some(Owed::Receipts(batch)) = self.owed.front_mut() else {
                unreachable!("the log confirmed an entry that nobody sent");
            };
            let waiting = &batch.sends[batch.confirmed..];
            let sends = &waiting[..count.min(waiting.len())];
            batch.link.confirmed(sends, first);
            first.entry.0 += sends.len() as i64;
            count -= sends.len();
            batch.confirmed += sends.len();
            if batch.confirmed == batch.sends.len() {
                self.published.record(batch.messages, batch.bytes, now);
                if let Some(producer) = self.attached.get_mut(&batch.producer) {
                    producer.published.record(batch.messages, batch.bytes, now);
                }
                self.owed.pop_front();
                self.answer_ready();
            }
        }
    }

    /// The log has dropped every unconfirmed entry. Each producer that lost one hears of its first
    /// loss and is dismissed, so nothing that it sent later can be stored ahead of a resend.
    pub fn fail_pending(&mut self, error: &BrokerError) {
        for owed in std::mem::take(&mut self.owed) {
            match owed {
                Owed::Receipts(batch) => {
                    if let Some(producer) = self.remove(batch.producer) {
                        producer.link.failed(batch.sends[batch.confirmed], error);
                        producer.link.detached();
                    }
                }
                other => other.answer(),
            }
        }
    }

    fn answer_ready(&mut self) {
        while let Some(owed) = self
            .owed
            .pop_front_if(|it| !matches!(it, Owed::Receipts(_)))
        {
            owed.answer();
        }
    }

    pub fn stats(&self, now: Now) -> Vec<ProducerStats> {
        let report = |producer: &Attached| ProducerStats {
            client: producer.spec.client.clone(),
            access_mode: "Shared",
            client_id: producer.spec.client_id,
            published: producer.published.traffic(now),
        };
        self.attached.values().map(report).collect()
    }
}

impl Owed {
    fn answer(self) {
        match self {
            Self::Refusal(link, send, error, _hold) => link.failed(send, &error),
            Self::Closed(reply) => reply.send(Ok(())),
            Self::Receipts(_) => {}
        }
    }
}
