//! Evening out load. It cannot oscillate: a gap must last, a move is at most three quarters of the
//! gap and so narrows it, and a bundle that has moved stays put for a while.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::{Unit, placing::Loads};
use crate::config::Config;

const LARGEST_MOVE: f64 = 0.75;

#[derive(Default)]
pub struct Shedder {
    /// Comparisons in a row that have found the narrow gap, and the wide one.
    hits: [u32; 2],
    moved: HashMap<Unit, Instant>,
}

impl Shedder {
    /// One comparison. `may_go` tells whether a bundle may be on a broker.
    pub fn plan(
        &mut self,
        config: &Config,
        loads: &Loads,
        now: Instant,
        may_go: impl Fn(&Unit, &str) -> bool,
    ) -> Vec<(Unit, String)> {
        let settings = &config.balancing;
        let grace = Duration::from_secs_f64(settings.shedding_grace_minutes * 60.0);
        self.moved.retain(|_, at| now < *at + grace);
        let mut ranked = Vec::from_iter(loads);
        // One that has just been given bundles may not show their load yet.
        ranked.sort_by_key(|it| it.1.bundles.len());
        ranked.sort_by(|a, b| a.1.usage.total_cmp(&b.1.usage));
        let widest = ranked
            .last()
            .zip(ranked.first())
            .map_or(0.0, |(high, low)| high.1.usage - low.1.usage);
        for (hits, gap) in self
            .hits
            .iter_mut()
            .zip([settings.low_gap, settings.high_gap])
        {
            *hits = if widest > gap.into() {
                hits.saturating_add(1)
            } else {
                0
            };
        }
        if self.hits[0] < settings.low_gap_hits.max(1)
            && self.hits[1] < settings.high_gap_hits.max(1)
        {
            return Vec::new();
        }
        let (mut moves, mut takers) = (Vec::new(), ranked.clone());
        for (_, busy) in ranked.into_iter().rev() {
            let total: f64 = busy.bundles.iter().map(|it| it.1.weight()).sum();
            let mut bundles = Vec::from_iter(
                busy.bundles
                    .iter()
                    .filter(|it| it.1.weight() > 0.0 && !self.moved.contains_key(&it.0)),
            );
            bundles.sort_by(|a, b| b.1.weight().total_cmp(&a.1.weight()));
            // The idlest that can take anything. Each takes from one only.
            let taker = takers.iter().position(|(id, idle)| {
                let (mut gap, before) = (busy.usage - idle.usage, moves.len());
                for (unit, work) in &bundles {
                    let share = busy.usage * work.weight() / total;
                    if gap > settings.low_gap.min(settings.high_gap).into()
                        && share <= gap * LARGEST_MOVE
                        && may_go(unit, id)
                    {
                        moves.push((unit.clone(), (*id).clone()));
                        gap -= 2.0 * share;
                    }
                }
                moves.len() > before
            });
            taker.map(|it| takers.remove(it));
        }
        if !moves.is_empty() {
            self.hits = [0; 2];
        }
        self.moved
            .extend(moves.iter().map(|it| (it.0.clone(), now)));
        moves
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        broker::{
            bundles::Bundles,
            serving::load::{Load, Work},
        },
        fixtures::seeded,
        names::NamespaceName,
    };

    #[test]
    fn load_settles_and_then_nothing_moves() {
        let mut random = seeded(1);
        let config = Config::default().with(|it| it.balancing.shedding_grace_minutes = 0.0);
        for _ in 0..200 {
            let brokers = random.usize(2..6);
            let bundles = Bundles::even(random.u64(1..40)).unwrap();
            let each = bundles.iter().map(|it| {
                (
                    (NamespaceName::new("a", "b").unwrap(), it),
                    random.f64().powi(3) * 60.0,
                )
            });
            let weights: HashMap<Unit, f64> = each.collect();
            let mut owners =
                HashMap::<_, _>::from_iter(weights.keys().map(|it| (it.clone(), "0".to_owned())));
            let (mut shedder, mut last_move, mut usages) = (Shedder::default(), 0, Vec::new());
            for round in 0..400 {
                let mut loads =
                    Loads::from_iter((0..brokers).map(|it| (it.to_string(), Load::default())));
                for (unit, owner) in &owners {
                    let (load, bytes) = (loads.get_mut(owner).unwrap(), weights[unit]);
                    load.usage += bytes;
                    load.bundles.push((
                        unit.clone(),
                        Work {
                            bytes,
                            ..Work::default()
                        },
                    ));
                }
                usages = Vec::from_iter(loads.values().map(|it| it.usage));
                loads.values_mut().for_each(|it| it.usage += random.f64());
                let moves = shedder.plan(&config, &loads, Instant::now(), |_, _| true);
                last_move = if moves.is_empty() { last_move } else { round };
                owners.extend(moves);
            }
            usages.sort_by(f64::total_cmp);
            let heaviest = weights.values().copied().fold(0.0, f64::max);
            assert!(
                usages[brokers - 1] - usages[0] <= (heaviest / LARGEST_MOVE).max(15.0) + 2.0,
                "{usages:?}"
            );
            assert!(last_move < 300, "{last_move}");
        }
    }
}
