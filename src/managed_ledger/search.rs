//! Questions about a log that take reads to answer. They run on a copy of the ledger list, so the
//! topic carries on meanwhile.

use super::{Entry, Ledgers, LogError, LogStore, ledgers::Ledger, reads::read_range};
use crate::names::{EntryId, Position};

pub(super) async fn read_one(
    store: &LogStore,
    ledger: &Ledger,
    entry: EntryId,
) -> Result<Entry, LogError> {
    Ok(read_range(store, ledger, entry, entry)
        .await?
        .swap_remove(0))
}

/// The first entry published at or after `time_ms`, or else the position just past the last entry.
///
/// Within a ledger this is a binary search, as in Pulsar: it takes publish times to rise, and is
/// off by as much as the clocks of the producers disagree.
pub(super) async fn first_published_from(
    store: LogStore,
    ledgers: Ledgers,
    time_ms: u64,
) -> Result<Position, LogError> {
    for ledger in ledgers.iter().filter(|ledger| ledger.entries > 0) {
        let (mut low, mut high) = match &ledger.publish_times {
            Some(times) if *times.end() < time_ms => continue,
            Some(times) if *times.start() >= time_ms => (0, 0),
            _ => (0, ledger.entries),
        };
        while low < high {
            let middle = low.midpoint(high);
            let entry = read_one(&store, ledger, EntryId(middle)).await?;
            if entry.publish_time_ms() < time_ms {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        if low < ledger.entries {
            return Ok(ledger.position(low));
        }
    }
    Ok(ledgers.last().map_or(Position::EARLIEST, Position::next))
}
