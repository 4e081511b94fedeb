//! Reading the entries of a span of publish times, on any broker, and little else.

use std::{
    collections::VecDeque,
    ops::{Range, RangeInclusive},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{
    Entry, EntrySet, Ledgers, LogError, LogStore, Scan,
    ledgers::Ledger,
    proto::{LedgerInfo, LogSnapshot},
};
use crate::names::{EntryId, LedgerId, Position, TopicName};

/// Reads start small, for callers that want only a few entries.
const FIRST_READ: i64 = 16;
const LARGEST_READ: i64 = 8192;

/// What a log's owner knows of which entries can be seen.
#[derive(Serialize, Deserialize)]
pub struct Snapshot(String);

impl Scan {
    pub fn snapshot(&self) -> Snapshot {
        let snapshot = LogSnapshot {
            ledgers: self.ledgers.iter().map(Ledger::full_info).collect(),
            hidden: self.ledgers.hidden.encode(),
            ceiling: self.ledgers.ceiling.map(Into::into),
        };
        Snapshot(STANDARD.encode(snapshot.encode_to_vec()))
    }
}

/// Gives every visible entry of its span, in order, and some around it.
pub struct Window {
    scan: Scan,
    times: RangeInclusive<u64>,
    /// What is left of the ledger that is being read, and the first id after it.
    runs: VecDeque<(LedgerId, Range<i64>)>,
    unplanned: LedgerId,
    count: i64,
    pub bytes_read: u64,
}

impl Window {
    pub fn open(
        store: LogStore,
        topic: TopicName,
        snapshot: &Snapshot,
        times: RangeInclusive<u64>,
    ) -> Result<Self, LogError> {
        let decode = || {
            let snapshot = LogSnapshot::decode(&*STANDARD.decode(&snapshot.0).ok()?).ok()?;
            let mut ledgers = Ledgers::default();
            let ledger = |info: &LedgerInfo| Ledger::from_info(info);
            (snapshot.ledgers.iter()).try_for_each(|it| ledger(it).map(|it| ledgers.push(it)))?;
            ledgers.hidden = EntrySet::decode(&snapshot.hidden).ok()?;
            ledgers.ceiling = snapshot.ceiling.map(Into::into);
            Some(ledgers)
        };
        let unreadable =
            || LogError::damaged(format!("a snapshot of {topic}"), "it cannot be decoded");
        Ok(Self {
            scan: Scan {
                ledgers: decode().ok_or_else(unreadable)?,
                compacted: None,
                from: Position::EARLIEST,
                topic,
                store,
            },
            times,
            runs: VecDeque::new(),
            unplanned: LedgerId(0),
            count: FIRST_READ,
            bytes_read: 0,
        })
    }

    /// Of the whole log.
    #[cfg(feature = "sql")]
    pub fn bytes(&self) -> u64 {
        self.scan.ledgers.bytes()
    }

    /// Leaves out the entries before this one.
    pub fn start_at(&mut self, from: Position) {
        (self.scan.from, self.unplanned) = (from, from.ledger);
    }

    /// Leaves out all but so many entries before `end`.
    pub fn start_before(&mut self, end: Position, entries: usize) {
        let view = self.scan.ledgers.view();
        let earlier = |it: &Position| view.last_until(it.previous());
        let start = std::iter::successors(Some(end), earlier)
            .take(entries + 1)
            .last();
        self.start_at(start.unwrap_or(end));
    }

    /// The position just past the last entry that can be seen.
    pub fn end(&self) -> Position {
        self.scan.ledgers.view().end()
    }

    /// `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Entry>>, LogError> {
        loop {
            let Some((id, mut run)) = self.runs.pop_front() else {
                let Some(ledger) = self.scan.ledgers.since(self.unplanned).next().cloned() else {
                    return Ok(None);
                };
                self.unplanned = LedgerId(ledger.id.0 + 1);
                self.runs = (self.plan(&ledger).await?.into_iter())
                    .map(|run| (ledger.id, run))
                    .collect();
                continue;
            };
            let (view, from) = (self.scan.ledgers.view(), Position::new(id.0, run.start));
            let first = view.first_from(from.max(self.scan.from));
            let first = first.filter(|it| it.ledger == id && it.entry.0 < run.end);
            let Some((first, ledger)) = first.zip(self.scan.ledgers.get(id)) else {
                continue;
            };
            let until = EntryId(run.end.min(ledger.entries) - 1);
            let last = until.min(EntryId(first.entry.0 + self.count - 1));
            let mut entries = self
                .scan
                .read_from(ledger, first.entry..=last, until)
                .await?;
            self.count = (self.count * 4).min(LARGEST_READ);
            self.bytes_read += entries
                .iter()
                .map(|it| it.stored_size() as u64)
                .sum::<u64>();
            run.start = first.entry.0 + entries.len() as i64;
            self.runs.push_front((id, run));
            entries.retain(|it| view.contains(it.position()));
            return Ok(Some(entries));
        }
    }

    async fn plan(&mut self, ledger: &Ledger) -> Result<Vec<Range<i64>>, LogError> {
        let (from, until) = self.times.clone().into_inner();
        let (earliest, latest) =
            (ledger.publish_times.clone()).map_or((0, u64::MAX), RangeInclusive::into_inner);
        let mut run = 0..ledger.entries;
        if latest < from || until < earliest || from > until {
            return Ok(Vec::new());
        }
        if from <= earliest && latest <= until {
            return Ok(vec![run]);
        }
        let store = &self.scan.store;
        if let Some(copy) = ledger.cold() {
            let runs = async {
                let source = (&store.bucket_of(copy).await?, copy.id);
                Ok(store.cold().entries_within(source, &self.times).await?)
            };
            match runs.await {
                Err(_) if ledger.is_on_bookies() => {}
                runs => return runs,
            }
        }
        // No entry before one that is so early can be in the span, nor any after one so late.
        if let Some(disorder) = ledger.disorder_ms {
            if from > earliest {
                run.start = self
                    .border(ledger, run.clone(), from.saturating_sub(disorder))
                    .await?;
            }
            if until < latest {
                run.end = self
                    .border(ledger, run.clone(), (until + 1).saturating_add(disorder))
                    .await?;
            }
        }
        Ok(vec![run])
    }

    /// An entry that is published at or after `time_ms`, where the one before it is not.
    async fn border(
        &mut self,
        ledger: &Ledger,
        mut run: Range<i64>,
        time_ms: u64,
    ) -> Result<i64, LogError> {
        while !run.is_empty() {
            let middle = EntryId(run.start.midpoint(run.end));
            let found = self.scan.read_from(ledger, middle..=middle, middle).await?;
            self.bytes_read += found.iter().map(|it| it.stored_size() as u64).sum::<u64>();
            match found.iter().any(|it| it.publish_time_ms() >= time_ms) {
                true => run.end = middle.0,
                false => run.start = middle.0 + 1,
            }
        }
        Ok(run.start)
    }
}
