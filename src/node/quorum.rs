//! Works out how ledgers are replicated, from the settings and the number of bookies.

use super::NodeError;
use crate::{config::Config, ledger::Quorum};

/// What is not set is 3/2/2, lowered to fit the bookies and bent to fit what is set.
pub fn choose(config: &Config, bookies: usize) -> Result<Quorum, NodeError> {
    let [ensemble, write, ack] = [
        config.ledgers.managed_ledger_default_ensemble_size,
        config.ledgers.managed_ledger_default_write_quorum,
        config.ledgers.managed_ledger_default_ack_quorum,
    ]
    .map(|size| size.map(|size| size as usize));
    for (key, copies) in [
        ("managedLedgerDefaultWriteQuorum", write),
        ("managedLedgerDefaultAckQuorum", ack),
    ] {
        if let Some(copies) = copies.filter(|&copies| copies > bookies) {
            return Err(NodeError::TooManyCopies {
                key,
                copies,
                bookies,
            });
        }
    }
    let least_copies = write.or(ack).unwrap_or(1);
    let ensemble = ensemble.unwrap_or(least_copies.max(3)).min(bookies);
    let write = write.unwrap_or(least_copies.max(2).min(ensemble));
    Ok(Quorum {
        ensemble,
        write,
        ack: ack.unwrap_or(write.min(2)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 0 stands for a setting that is not given.
    fn chosen(given: [u32; 3], bookies: usize) -> Result<[usize; 3], String> {
        let [ensemble, write, ack] = given.map(|size| (size > 0).then_some(size));
        let config = Config::default().with(|it| {
            it.ledgers.managed_ledger_default_ensemble_size = ensemble;
            it.ledgers.managed_ledger_default_write_quorum = write;
            it.ledgers.managed_ledger_default_ack_quorum = ack;
        });
        let quorum = choose(&config, bookies).map_err(|error| error.to_string())?;
        Ok([quorum.ensemble, quorum.write, quorum.ack])
    }

    #[test]
    fn defaults_follow_the_bookies_and_what_is_set() {
        for (given, bookies, expected) in [
            ([0, 0, 0], 1, [1, 1, 1]),
            ([0, 0, 0], 2, [2, 2, 2]),
            ([0, 0, 0], 5, [3, 2, 2]),
            ([1, 0, 0], 3, [1, 1, 1]),
            ([5, 0, 0], 3, [3, 2, 2]),
            ([0, 1, 0], 3, [3, 1, 1]),
            ([0, 4, 0], 5, [4, 4, 2]),
            ([0, 0, 3], 3, [3, 3, 3]),
            ([0, 0, 1], 3, [3, 2, 1]),
        ] {
            assert_eq!(
                chosen(given, bookies),
                Ok(expected),
                "{given:?} on {bookies}"
            );
        }
    }

    #[test]
    fn more_copies_than_bookies_are_refused() {
        assert!(chosen([2, 2, 2], 1).unwrap_err().contains("WriteQuorum=2"));
        assert!(chosen([0, 0, 4], 3).unwrap_err().contains("AckQuorum=4"));
    }
}
