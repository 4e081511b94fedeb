//! Splitting a bundle, by each of Pulsar's algorithms.

use super::{Bundle, Bundles, position};
use crate::{
    broker::{Broker, BrokerError, peers::topics::Busy},
    config::policy_names::SplitAlgorithm,
    names::{NamespaceName, TopicName},
};

/// Messages and bytes a second, in and out.
type Flow = [f64; 2];

fn add(a: Flow, b: Flow) -> Flow {
    [a[0] + b[0], a[1] + b[1]]
}

fn is_over(flow: Flow, limit: Flow) -> bool {
    flow[0] > limit[0] || flow[1] > limit[1]
}

/// A boundary that has `low` below it, and `high` not.
fn between(low: u32, high: u32) -> u32 {
    low.midpoint(high).saturating_add(1)
}

fn cut_by_count(mut positions: Vec<u32>) -> Option<u32> {
    positions.sort_unstable();
    let half = positions.len() / 2;
    Some(between(positions[half.checked_sub(1)?], positions[half]))
}

/// Leaves each part within the limit, unless the whole exceeds it by no more than `slack` of it.
fn cuts_by_flow(mut topics: Vec<(u32, Flow)>, limit: Flow, slack: f64) -> Vec<u32> {
    topics.retain(|(_, flow)| is_over(*flow, Flow::default()));
    let total = topics.iter().map(|it| it.1).fold(Flow::default(), add);
    if !is_over(total, limit.map(|it| it * (1.0 + slack))) {
        return Vec::new();
    }
    topics.sort_unstable_by_key(|it| it.0);
    let (mut cuts, mut part) = (Vec::new(), topics[0].1);
    for pair in topics.windows(2) {
        part = add(part, pair[1].1);
        if is_over(part, limit) {
            cuts.push(between(pair[0].0, pair[1].0));
            part = pair[1].1;
        }
    }
    cuts
}

impl Broker {
    async fn flows(&self, namespace: &NamespaceName) -> Vec<(TopicName, Flow)> {
        let replies = self
            .ask_all(Busy {
                namespace: namespace.clone(),
            })
            .await;
        let each = replies.into_iter().flat_map(|it| it.1.unwrap_or_default());
        each.map(|(log, work)| (log, [work.messages, work.bytes]))
            .collect()
    }

    /// `named` is a range, `LARGEST` for the bundle with the most topics or `HOT` for the one that
    /// moves the most bytes.
    pub async fn bundle_to_split(
        &self,
        namespace: &NamespaceName,
        named: &str,
    ) -> Result<Bundle, BrokerError> {
        let bundles = self.bundles(namespace).await?;
        let weights: Vec<_> = match named {
            "LARGEST" => (self.all_topics(namespace).await?.into_iter())
                .map(|log| (log, 1))
                .collect(),
            "HOT" => (self.flows(namespace).await.into_iter())
                .map(|(log, flow)| (log, flow[1] as u64))
                .collect(),
            range => return bundles.find(range),
        };
        let mut sums = std::collections::BTreeMap::<_, u64>::new();
        for (log, weight) in weights {
            *sums.entry(bundles.of(&log)).or_default() += weight;
        }
        let heaviest = sums.into_iter().max_by_key(|(_, sum)| *sum).map(|it| it.0);
        heaviest
            .ok_or_else(|| BrokerError::NotFound(format!("no bundle of {namespace} is {named}")))
    }

    /// `positions` are for the algorithm that takes them.
    pub async fn split_bundle(
        &self,
        namespace: &NamespaceName,
        bundle: Bundle,
        algorithm: SplitAlgorithm,
        positions: Vec<u32>,
    ) -> Result<(), BrokerError> {
        let (mut cuts, lack) = match algorithm {
            SplitAlgorithm::Range => (
                vec![bundle.lower.midpoint(bundle.upper)],
                "it is too narrow",
            ),
            SplitAlgorithm::Positions => (positions, "no position was given that lies within it"),
            SplitAlgorithm::TopicCount => {
                let logs = self.bundle_topics(namespace, Some(bundle)).await?;
                let cut = cut_by_count(logs.iter().map(position).collect());
                (Vec::from_iter(cut), "it has fewer than two topics")
            }
            SplitAlgorithm::Flow => {
                let flows = self.flows(namespace).await.into_iter();
                let flows = flows.filter(|(log, _)| bundle.contains(log));
                let flows = flows.map(|(log, flow)| (position(&log), flow)).collect();
                let config = self.config();
                let limit = [
                    config.policies.bundle_max_message_rate.into(),
                    f64::from(config.policies.bundle_max_bandwidth_mb) * f64::from(1 << 20),
                ];
                let slack = f64::from(config.policies.bundle_excess_percent) / 100.0;
                (
                    cuts_by_flow(flows, limit, slack),
                    "it is within its limits, or has just one busy topic",
                )
            }
        };
        cuts.retain(|cut| bundle.lower < *cut && *cut < bundle.upper);
        if cuts.is_empty() {
            return Err(BrokerError::Invalid(format!(
                "bundle {bundle} is not split: {lack}"
            )));
        }
        self.change_local_policies(
            namespace.clone(),
            Box::new(move |local| {
                // Another split may have come first.
                local.bundles.find(&bundle.to_string())?;
                cuts.extend(&local.bundles.0);
                local.bundles = Bundles::cut_at(cuts)?;
                Ok(())
            }),
        )
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_by_flow_leaves_each_part_within_the_limit() {
        let topics = |rate| {
            vec![
                (30, [rate, 1.0]),
                (10, [rate, 1.0]),
                (25, [0.0; 2]),
                (20, [rate, 1.0]),
            ]
        };
        assert_eq!(cuts_by_flow(topics(36.0), [100.0; 2], 0.1), [0; 0]);
        assert_eq!(cuts_by_flow(topics(40.0), [100.0; 2], 0.1), [26]);
        assert_eq!(cuts_by_flow(topics(1.0), [100.0, 1.5], 0.1), [16, 26]);
        assert_eq!(cuts_by_flow(Vec::new(), [0.0; 2], 0.0), [0; 0]);
    }
}
