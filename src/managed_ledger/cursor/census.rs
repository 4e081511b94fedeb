//! Finding entries by counting, for an operator. Unlike a consumer, an operator also sees the entries
//! of transactions that are open or aborted.

use crate::{
    managed_ledger::{Entry, EntrySet, Ledgers, LogError, Scan, reads::read_range, scan::bisect},
    names::{EntryId, Position},
};

impl Ledgers {
    /// The entry that has `before` others between `from` and itself. Those in `except` do not count.
    pub fn nth_from(
        &self,
        mut from: Position,
        mut before: u64,
        except: &EntrySet,
    ) -> Option<Position> {
        loop {
            let first = self.first_from(from)?;
            if let Some(end) = except.run_end(first) {
                from = end.next();
                continue;
            }
            let beyond = self.get(first.ledger)?.last().next();
            from = except.first_from(first).map_or(beyond, |it| it.min(beyond));
            let run = from.entry.0.abs_diff(first.entry.0);
            if before < run {
                return Some(Position::new(first.ledger.0, first.entry.0 + before as i64));
            }
            before -= run;
        }
    }
}

impl Scan {
    /// Takes in the entries that no consumer can see.
    pub fn with_unseen(mut self) -> Self {
        (self.ledgers.hidden, self.ledgers.ceiling) = (EntrySet::default(), None);
        self
    }

    pub fn skip_to(&mut self, position: Position) {
        self.from = position;
    }

    /// The first entry whose messages reach as far as the topic's message `index`.
    pub async fn first_reaching_index(self, index: u64) -> Result<Option<Entry>, LogError> {
        let ledgers = Vec::from_iter(self.ledgers.iter().filter(|it| it.entries > 0));
        let (store, ledgers) = (&self.store, &ledgers);
        let reaches = |entry: &Entry| entry.stamp().is_some_and(|it| it.index >= index);
        let read_last = |n: i64| {
            let ledger = ledgers[n as usize];
            read_range(store, ledger, ledger.last().entry, ledger.last().entry)
        };
        let last = bisect(0..ledgers.len() as i64, read_last, reaches).await?;
        let Some(ledger) = last.and_then(|it| self.ledgers.get(it.position().ledger)) else {
            return Ok(None);
        };
        let read = |n| read_range(store, ledger, EntryId(n), EntryId(n));
        bisect(0..ledger.entries, read, reaches).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures::seeded, managed_ledger::testing::ledgers};

    #[test]
    fn counting_by_runs_agrees_with_counting_one_by_one() {
        let (mut rng, log) = (seeded(1), ledgers(&[(2, 9), (5, 1), (6, 20), (8, 0)]));
        let first = log.first_from(Position::EARLIEST);
        let all = Vec::from_iter(std::iter::successors(first, |it| log.first_from(it.next())));
        let mut except = EntrySet::default();
        for _ in 0..100 {
            let from = Position::new(rng.i64(0..7), rng.i64(-1..12));
            let mut counted = all.iter().filter(|&&it| it >= from && !except.contains(it));
            for before in 0..=all.len() as u64 {
                assert_eq!(log.nth_from(from, before, &except).as_ref(), counted.next());
            }
            except.insert(all[rng.usize(..all.len())]);
        }
    }
}
