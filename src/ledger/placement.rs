//! The choice among bookies: by group, by room, by rack and by free disk. It depends only on the
//! ledger id and on what is known of the bookies.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{Affinity, Quorum};
use crate::names::{BookieId, LedgerId};

/// Where operators' racks and groups are, in Pulsar's tree.
pub const RACKS: &str = "/bookies";
/// A ledger carries its affinity, so that whoever replaces a bookie keeps to it.
pub const AFFINITY_LABEL: &str = "geminga/affinity";
/// Pulsar's group for bookies that were given none.
const NO_GROUP: &str = "default";
const MAX_WEIGHT_OVER_MEDIAN: u64 = 3;

#[derive(Clone, Debug)]
pub struct Site {
    pub group: Arc<str>,
    pub rack: Arc<str>,
}

/// By bookie id, `host:port` or host.
#[derive(Default)]
pub struct Sites(BTreeMap<String, Site>);

impl Sites {
    pub fn parse(json: &[u8]) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Info {
            rack: Option<String>,
        }
        let groups: BTreeMap<String, BTreeMap<String, Info>> = serde_json::from_slice(json)?;
        let sites = groups.into_iter().flat_map(|(group, bookies)| {
            let group = Arc::<str>::from(group);
            bookies.into_iter().map(move |(name, info)| {
                let rack = info.rack.unwrap_or_default().trim_matches('/').into();
                (
                    name,
                    Site {
                        group: group.clone(),
                        rack,
                    },
                )
            })
        });
        Ok(Self(sites.collect()))
    }

    pub fn of(&self, id: &BookieId) -> Option<&Site> {
        let host = || self.0.get(id.0.rsplit_once(':')?.0);
        self.0.get(&*id.0).or_else(host)
    }
}

/// Each is used only when those before it are too few.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Primary,
    Secondary,
    /// This and the next only make up a write quorum.
    Ungrouped,
    Leaving,
}

impl Affinity {
    pub(super) fn of(labels: &BTreeMap<String, Vec<u8>>) -> Option<Self> {
        serde_json::from_slice(labels.get(AFFINITY_LABEL)?).ok()
    }

    /// `None` for a bookie of someone else's group.
    pub(super) fn tier(&self, site: Option<&Site>) -> Option<Tier> {
        let group = site.map_or(NO_GROUP, |it| &it.group);
        let is_among = |groups: &[String]| groups.iter().any(|it| it == group);
        match () {
            () if is_among(&self.primary) => Some(Tier::Primary),
            () if is_among(&self.secondary) => Some(Tier::Secondary),
            () => (group == NO_GROUP).then_some(Tier::Ungrouped),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub id: BookieId,
    pub tier: Tier,
    /// Lower has more room.
    pub rank: u8,
    /// Bookies without a rack share one.
    pub rack: Option<Arc<str>>,
    /// 0 if it is not known.
    pub free_bytes: u64,
}

/// Puts the best first. Equals take turns, in proportion to their free disk if that is known.
pub fn order(candidates: &mut [Candidate], ledger: LedgerId) {
    candidates.sort_by(|a, b| (a.tier, a.rank, &a.id).cmp(&(b.tier, b.rank, &b.id)));
    // Fibonacci hashing: ids that come in a pattern, say every other one, still spread.
    let spread = (ledger.0 as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    for equals in candidates.chunk_by_mut(|a, b| (a.tier, a.rank) == (b.tier, b.rank)) {
        let mut known = Vec::from_iter(equals.iter().map(|it| it.free_bytes).filter(|&it| it > 0));
        known.sort_unstable();
        let Some(&median) = known.get(known.len() / 2) else {
            equals.rotate_left((((spread >> 32) * equals.len() as u64) >> 32) as usize);
            continue;
        };
        let mut random = fastrand::Rng::with_seed(spread);
        // A race of exponential waits, which the heavier tends to win. Positive floats order as their bits.
        equals.sort_by_cached_key(|it| {
            let free = if it.free_bytes > 0 {
                it.free_bytes
            } else {
                median
            };
            let weight = free.min(median.saturating_mul(MAX_WEIGHT_OVER_MEDIAN)) as f64;
            ((1.0 - random.f64()).ln().abs() / weight).to_bits()
        });
    }
}

/// The slots that share a write set with `slot`.
pub fn neighbours(quorum: Quorum, slot: usize) -> impl Iterator<Item = usize> {
    (0..quorum.ensemble).filter(move |&other| {
        let distance = other.abs_diff(slot);
        other != slot && distance.min(quorum.ensemble - distance) < quorum.write
    })
}

/// Takes the best of the first tier, and within it the one whose rack is rarest in `near`.
pub fn take_beside(ordered: &mut Vec<Candidate>, near: &[Option<Arc<str>>]) -> Option<Candidate> {
    let cost = |it: &Candidate| {
        (
            it.tier,
            it.rank > 1,
            near.iter().filter(|&rack| *rack == it.rack).count(),
        )
    };
    let best = (0..ordered.len()).min_by_key(|&index| cost(&ordered[index]))?;
    Some(ordered.remove(best))
}

/// As many as asked for, or fewer if that keeps to the groups, or has every write set span racks.
/// There must be a write quorum of candidates.
pub fn ensemble(ordered: &[Candidate], wanted: Quorum) -> Vec<BookieId> {
    let preferred = ordered
        .iter()
        .filter(|it| it.tier <= Tier::Secondary)
        .count();
    let of_size = |size: usize| {
        let (quorum, mut left) = (
            Quorum {
                ensemble: size,
                ..wanted
            },
            ordered.to_vec(),
        );
        let mut chosen = Vec::<Candidate>::with_capacity(size);
        for slot in 0..size {
            let near = neighbours(quorum, slot).filter_map(|it| Some(chosen.get(it)?.rack.clone()));
            let near = Vec::from_iter(near);
            chosen.extend(take_beside(&mut left, &near));
        }
        chosen
    };
    let spans_racks = |chosen: &Vec<Candidate>| {
        let rack = |slot: usize| &chosen[slot % chosen.len()].rack;
        (0..chosen.len()).all(|first| (1..wanted.write).any(|nth| rack(first + nth) != rack(first)))
    };
    let size = preferred.clamp(wanted.write, wanted.ensemble);
    let has_racks = wanted.write > 1 && ordered.iter().any(|it| it.rack != ordered[0].rack);
    let spanning = has_racks.then(|| (wanted.write..=size).rev().map(of_size).find(spans_racks));
    spanning
        .flatten()
        .unwrap_or_else(|| of_size(size))
        .into_iter()
        .map(|it| it.id)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Quorum = Quorum {
        ensemble: 3,
        write: 2,
        ack: 2,
    };

    /// Each is named after its rack, by the first letter.
    fn bookies(names: &[&str]) -> Vec<Candidate> {
        let candidate = |name: &&str| Candidate {
            id: BookieId((*name).into()),
            tier: Tier::Primary,
            rank: 0,
            rack: Some(name[..1].into()),
            free_bytes: 0,
        };
        names.iter().map(candidate).collect()
    }

    fn ensembles(mut all: Vec<Candidate>, quorum: Quorum) -> Vec<Vec<BookieId>> {
        let place = |ledger| {
            order(&mut all, LedgerId(ledger));
            ensemble(&all, quorum)
        };
        (0..2000).map(place).collect()
    }

    #[test]
    fn no_entry_has_all_its_copies_in_one_rack() {
        for (names, size) in [
            (&["a1", "a2", "a3", "b1", "c1"][..], 3),
            (&["a1", "a2", "b1", "b2"], 2),
        ] {
            for chosen in ensembles(bookies(names), USUAL) {
                assert_eq!(chosen.len(), size);
                assert!(
                    (0..size).all(|it| chosen[it].0[..1] != chosen[(it + 1) % size].0[..1]),
                    "{chosen:?}"
                );
            }
        }
    }

    #[test]
    fn ledgers_follow_free_disk_up_to_a_bound() {
        let mut all = bookies(&["a1", "a2", "a3", "a4"]);
        for (bookie, free) in all.iter_mut().zip([50, 100, 100, 90_000]) {
            bookie.free_bytes = free;
        }
        let chosen = ensembles(
            all,
            Quorum {
                ensemble: 1,
                write: 1,
                ack: 1,
            },
        );
        for (name, weight) in [("a1", 50), ("a2", 100), ("a4", 300)] {
            let count = chosen.iter().filter(|it| &*it[0].0 == name).count();
            assert!(count.abs_diff(2000 * weight / 550) < 70, "{name}: {count}");
        }
    }

    #[test]
    fn outsiders_only_make_up_a_write_quorum() {
        use Tier::*;
        for (tiers, expected) in [
            (
                [Primary, Primary, Secondary, Ungrouped],
                &["a1", "a2", "a3"][..],
            ),
            ([Primary, Primary, Ungrouped, Leaving], &["a1", "a2"]),
            ([Primary, Leaving, Ungrouped, Leaving], &["a1", "a3"]),
        ] {
            let mut all = bookies(&["a1", "a2", "a3", "a4"]);
            all.iter_mut()
                .zip(tiers)
                .for_each(|(bookie, tier)| bookie.tier = tier);
            for mut chosen in ensembles(all, USUAL) {
                chosen.sort();
                assert_eq!(Vec::from_iter(chosen.iter().map(|it| &*it.0)), expected);
            }
        }
    }
}
