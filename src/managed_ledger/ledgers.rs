//! The list of a topic's ledgers, which says what positions exist. It counts confirmed entries only.

use std::{collections::VecDeque, ops::RangeInclusive, sync::Arc};

use tokio::sync::OnceCell;

use super::{
    EntrySet, View,
    offload::ColdCopy,
    proto::{LedgerInfo, Property},
};
use crate::{
    ledger::{Extent, LedgerClient, LedgerError, LedgerReader},
    names::{EntryId, LedgerId, Position},
};

/// Entry ids stay below this, because the Kafka wrapper packs them into 28 bits of an offset.
pub(super) const MAX_ENTRIES_PER_LEDGER: i64 = 1 << 28;
const PUBLISH_TIMES_KEY: &str = "geminga.publishTimes.v1";
const DISORDER_KEY: &str = "geminga.disorder.v1";

#[derive(Clone)]
pub(super) struct Ledger {
    pub id: LedgerId,
    pub entries: i64,
    pub bytes: u64,
    pub closed_ms: Option<u64>,
    /// Covers every entry. Unknown for a ledger that was recovered after a crash.
    pub publish_times: Option<RangeInclusive<u64>>,
    /// The most by which a publish time lies behind one before it.
    pub disorder_ms: Option<u64>,
    pub copy: Option<Arc<ColdCopy>>,
    /// Opened by the first read, or in a cluster ahead of it.
    pub reader: Arc<OnceCell<LedgerReader>>,
}

impl Ledger {
    pub fn open(id: LedgerId, reader: Option<LedgerReader>) -> Self {
        Self {
            id,
            entries: 0,
            bytes: 0,
            closed_ms: None,
            publish_times: None,
            disorder_ms: None,
            copy: None,
            reader: Arc::new(OnceCell::new_with(reader)),
        }
    }

    /// `None` if the counts are impossible.
    pub fn from_info(info: &LedgerInfo) -> Option<Self> {
        let property = |key| Some(&info.properties.iter().find(|it| it.key == key)?.value);
        let id = LedgerId(info.ledger_id);
        let copy = match &info.offload {
            Some(offload) => Some(Arc::new(ColdCopy::from_info(id, offload)?)),
            None => None,
        };
        let publish_times = property(PUBLISH_TIMES_KEY)
            .and_then(|value| value.split_once('-'))
            .and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
        let sound = info.ledger_id >= 0 && (0..=MAX_ENTRIES_PER_LEDGER).contains(&info.entries());
        sound.then_some(Self {
            entries: info.entries(),
            bytes: u64::try_from(info.size()).ok()?,
            closed_ms: u64::try_from(info.timestamp()).ok().filter(|&ms| ms > 0),
            publish_times,
            disorder_ms: property(DISORDER_KEY).and_then(|it| it.parse().ok()),
            copy,
            ..Self::open(id, None)
        })
    }

    /// An open ledger's counts are left out.
    pub fn info(&self) -> LedgerInfo {
        match self.closed_ms {
            Some(_) => self.full_info(),
            None => LedgerInfo {
                ledger_id: self.id.0,
                timestamp: Some(0),
                ..LedgerInfo::default()
            },
        }
    }

    pub fn full_info(&self) -> LedgerInfo {
        let times = (self.publish_times.as_ref()).map(|it| format!("{}-{}", it.start(), it.end()));
        let facts = [
            (PUBLISH_TIMES_KEY, times),
            (DISORDER_KEY, self.disorder_ms.map(|it| it.to_string())),
        ];
        let known = |(key, value): (&str, Option<String>)| {
            Some(Property {
                key: key.into(),
                value: value?,
            })
        };
        LedgerInfo {
            ledger_id: self.id.0,
            entries: Some(self.entries),
            size: Some(self.bytes.cast_signed()),
            timestamp: Some(self.closed_ms.map_or(0, |ms| ms.max(1).cast_signed())),
            offload: self.copy.as_ref().map(|it| it.info()),
            properties: facts.into_iter().filter_map(known).collect(),
        }
    }

    /// Its copy in tiered storage, if that is complete.
    pub fn cold(&self) -> Option<&ColdCopy> {
        self.copy
            .as_deref()
            .filter(|it| it.completed_ms().is_some())
    }

    pub fn is_on_bookies(&self) -> bool {
        !self.copy.as_ref().is_some_and(|it| it.is_alone())
    }

    pub async fn opened(&self, client: &LedgerClient) -> Result<&LedgerReader, LedgerError> {
        self.reader.get_or_try_init(|| client.open(self.id)).await
    }

    pub fn position(&self, entry: i64) -> Position {
        Position::new(self.id.0, entry)
    }

    pub fn last(&self) -> Position {
        self.position(self.entries - 1)
    }

    fn entries_after(&self, mark: Position) -> i64 {
        if mark.ledger == self.id {
            self.entries - mark.entry.next().0.clamp(0, self.entries)
        } else {
            self.entries
        }
    }
}

/// Ids rise. Only the newest ledger may be open or empty.
#[derive(Clone, Default)]
pub struct Ledgers {
    list: VecDeque<Ledger>,
    bytes: u64,
    /// When an entry was last confirmed, or the last ledger was recovered.
    pub(super) written_ms: u64,
    /// Entries that no consumer may see.
    pub(super) hidden: EntrySet,
    /// The first entry that no consumer may see yet.
    pub(super) ceiling: Option<Position>,
}

impl Ledgers {
    pub fn view(&self) -> View<'_> {
        View {
            ledgers: self,
            compacted: None,
        }
    }

    pub fn hidden(&self) -> &EntrySet {
        &self.hidden
    }

    pub fn written_ms(&self) -> u64 {
        self.written_ms
    }

    /// A position before every entry that is left, and after every one that was trimmed.
    pub fn start(&self) -> Position {
        self.oldest().map_or(Position::LATEST, |it| it.position(-1))
    }

    /// The last entry of the closed ledgers.
    pub fn last_closed(&self) -> Option<Position> {
        let closed = self.list.iter().rfind(|it| it.closed_ms.is_some());
        closed.map(Ledger::last)
    }

    /// The earliest mark after which there are at most `bytes`, estimated as `bytes_after` does.
    pub fn mark_keeping(&self, mut bytes: u64) -> Position {
        for ledger in self.list.iter().rev() {
            if ledger.bytes > bytes {
                let kept =
                    i128::from(ledger.entries) * i128::from(bytes) / i128::from(ledger.bytes);
                return ledger.position(ledger.entries - 1 - kept as i64);
            }
            bytes -= ledger.bytes;
        }
        Position::EARLIEST
    }

    /// The first entry at or after `from`.
    #[inline]
    pub fn first_from(&self, from: Position) -> Option<Position> {
        self.since(from.ledger).find_map(|ledger| {
            let entry = if ledger.id == from.ledger {
                from.entry.0.max(0)
            } else {
                0
            };
            (entry < ledger.entries).then(|| ledger.position(entry))
        })
    }

    /// The last entry at or before `until`.
    pub fn last_until(&self, until: Position) -> Option<Position> {
        let end = self.list.partition_point(|each| each.id <= until.ledger);
        self.list
            .range(..end)
            .rev()
            .map(|ledger| ledger.last().min(until))
            .find(|position| position.entry >= EntryId::FIRST)
    }

    pub fn last(&self) -> Option<Position> {
        self.last_until(Position::LATEST)
    }

    pub fn entries_after(&self, mark: Position) -> u64 {
        let counts = self.since(mark.ledger).map(|each| each.entries_after(mark));
        counts.sum::<i64>().cast_unsigned()
    }

    /// The entries after `mark`, up to and including the entry at `last`.
    pub fn entries_between(&self, mark: Position, last: Position) -> u64 {
        let spanned = self
            .since(mark.ledger)
            .take_while(|it| it.id <= last.ledger);
        let within = |it: &Ledger| {
            let beyond = if it.id == last.ledger {
                it.entries_after(last)
            } else {
                0
            };
            it.entries_after(mark) - beyond
        };
        spanned.map(within).sum::<i64>().cast_unsigned()
    }

    /// Takes the entries of the mark's own ledger to be of equal size.
    pub fn bytes_after(&self, mark: Position) -> u64 {
        let share = |ledger: &Ledger| {
            let after = i128::from(ledger.entries_after(mark));
            (i128::from(ledger.bytes) * after / i128::from(ledger.entries.max(1))) as u64
        };
        self.since(mark.ledger).map(share).sum()
    }

    /// Whether nothing is offloaded. The oldest ledger always goes first.
    pub fn lacks_copies(&self) -> bool {
        self.oldest().is_none_or(|it| it.copy.is_none())
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    #[inline]
    pub(super) fn since(&self, id: LedgerId) -> impl Iterator<Item = &Ledger> {
        // Nearly every question is about the newest ledger.
        let start = match self.list.back() {
            Some(newest) if newest.id == id => self.list.len() - 1,
            _ => self.list.partition_point(|each| each.id < id),
        };
        self.list.range(start..)
    }

    pub(super) fn get(&self, id: LedgerId) -> Option<&Ledger> {
        self.since(id).next().filter(|ledger| ledger.id == id)
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &Ledger> {
        self.list.iter()
    }

    /// Not for changing counts, nor is `get_mut`.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Ledger> {
        self.list.iter_mut()
    }

    pub(super) fn get_mut(&mut self, id: LedgerId) -> Option<&mut Ledger> {
        let at = self.list.binary_search_by_key(&id, |it| it.id).ok()?;
        self.list.get_mut(at)
    }

    pub(super) fn oldest(&self) -> Option<&Ledger> {
        self.list.front()
    }

    pub(super) fn newest(&self) -> Option<&Ledger> {
        self.list.back()
    }

    pub(super) fn push(&mut self, ledger: Ledger) {
        self.bytes += ledger.bytes;
        self.written_ms = ledger.closed_ms.unwrap_or(self.written_ms);
        // Most topics have one.
        self.list.reserve_exact(usize::from(self.list.is_empty()));
        self.list.push_back(ledger);
    }

    pub(super) fn pop_oldest(&mut self) -> Option<Ledger> {
        let ledger = self.list.pop_front()?;
        self.bytes -= ledger.bytes;
        self.hidden.remove_until(ledger.last());
        Some(ledger)
    }

    fn newest_mut(&mut self) -> &mut Ledger {
        self.list.back_mut().expect("the open ledger is listed")
    }

    /// Records how much of the open ledger is confirmed.
    pub(super) fn extend(&mut self, extent: Extent, now_ms: u64) {
        self.written_ms = now_ms;
        let newest = self.newest_mut();
        let grown = extent.bytes - newest.bytes;
        (newest.entries, newest.bytes) = (extent.last.next().0, extent.bytes);
        self.bytes += grown;
    }

    pub(super) fn note_publish_time(&mut self, ms: u64) {
        let newest = self.newest_mut();
        let (first, last) =
            (newest.publish_times.take()).map_or((ms, ms), RangeInclusive::into_inner);
        newest.publish_times = Some(first.min(ms)..=last.max(ms));
        newest.disorder_ms = newest.disorder_ms.max(Some(last.saturating_sub(ms)));
    }

    /// Closes the open ledger. If it is empty it leaves the list, and its id is returned.
    pub(super) fn close_newest(&mut self) -> Option<LedgerId> {
        let written_ms = self.written_ms;
        let newest = self.newest_mut();
        newest.closed_ms = Some(written_ms);
        (newest.entries == 0).then(|| self.list.pop_back().map(|empty| empty.id))?
    }
}

#[cfg(test)]
mod tests {
    use super::{super::testing::ledgers, *};

    #[test]
    fn positions_between_and_beyond_ledgers_resolve_to_real_entries() {
        let log = ledgers(&[(3, 2), (7, 3), (9, 0)]);
        let at = Position::new;
        assert_eq!(log.first_from(Position::EARLIEST), Some(at(3, 0)));
        assert_eq!(log.first_from(at(3, 2)), Some(at(7, 0)));
        assert_eq!(log.first_from(at(5, 9)), Some(at(7, 0)));
        assert_eq!(log.first_from(at(7, 3)), None);
        assert_eq!(log.last_until(at(7, -1)), Some(at(3, 1)));
        assert_eq!(log.last_until(at(3, i64::MIN)), None);
        assert_eq!(log.last(), Some(at(7, 2)));
        assert_eq!(log.entries_after(at(3, 0)), 4);
        assert_eq!(log.entries_after(at(7, 99)), 0);
    }
}
