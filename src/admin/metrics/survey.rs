//! Asks every loaded topic for its statistics. Only a few reports are held at a time.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::{Instant, timeout};

use super::totals::Totals;
use crate::{
    broker::{
        Broker, BrokerError,
        bundles::Bundle,
        stats::{StatsOptions, TopicStats},
        topic::{Topic, internals::Internals},
    },
    names::{NamespaceName, TopicName},
};

const TOPICS_AT_ONCE: usize = 256;
/// A topic that takes longer is left out, so that it cannot hide the others.
const TOPIC_TIME: Duration = Duration::from_secs(5);
/// The age of a backlog may need a read. A slow disk must not cost the other figures, so one read
/// gets this long, and none is begun once the survey has taken `AGES_TIME`.
const AGE_TIME: Duration = Duration::from_secs(1);
const AGES_TIME: Duration = Duration::from_secs(4);

pub struct Loaded {
    pub name: TopicName,
    /// `None` until it is placed.
    pub bundle: Option<Bundle>,
    topic: Topic,
}

pub fn loaded(broker: &Broker) -> Vec<Loaded> {
    let unplaced = |(name, topic)| Loaded {
        name,
        bundle: None,
        topic,
    };
    broker.loaded().into_iter().map(unplaced).collect()
}

/// Sorts by namespace, bundle and domain. Topics of a namespace that has just gone get no bundle.
pub async fn place_in_bundles(broker: &Broker, topics: &mut [Loaded]) -> Result<(), BrokerError> {
    topics.sort_unstable_by(|a, b| a.name.namespace().cmp(b.name.namespace()));
    let mut rest = topics;
    while let Some(namespace) = rest.first().map(|it| it.name.namespace().clone()) {
        let count = rest.partition_point(|it| *it.name.namespace() == namespace);
        let (topics, later) = rest.split_at_mut(count);
        rest = later;
        let bundles = match broker.bundles(&namespace).await {
            Err(BrokerError::NotFound(_)) => continue,
            found => found?,
        };
        for topic in topics.iter_mut() {
            topic.bundle = Some(bundles.of(&topic.name));
        }
        topics.sort_unstable_by(|a, b| (a.bundle, &a.name).cmp(&(b.bundle, &b.name)));
    }
    Ok(())
}

/// In the order of `topics`, without those that have closed. `None` is for one that was too slow.
fn reports(
    topics: Vec<Loaded>,
    with_ages: bool,
) -> BoxStream<'static, (Loaded, Option<TopicStats>)> {
    let start = Instant::now();
    let ask = move |loaded| report(loaded, with_ages && start.elapsed() < AGES_TIME);
    let answers = stream::iter(topics).map(ask).buffered(TOPICS_AT_ONCE);
    answers.filter_map(std::future::ready).boxed()
}

async fn report(loaded: Loaded, backlog_age: bool) -> Option<(Loaded, Option<TopicStats>)> {
    let options = StatsOptions {
        backlog_age,
        ..StatsOptions::default()
    };
    if backlog_age && let Ok(Ok(stats)) = timeout(AGE_TIME, loaded.topic.stats_with(options)).await
    {
        return Some((loaded, Some(stats)));
    }
    let stats = timeout(TOPIC_TIME, loaded.topic.stats()).await;
    Some((loaded, stats.ok().transpose().ok()?))
}

pub type Detailed = (Loaded, Option<TopicStats>, Option<Internals>);

/// As `reports`, with the ledgers and cursors of each persistent topic.
pub fn detailed_reports(topics: Vec<Loaded>) -> BoxStream<'static, Detailed> {
    let asked = reports(topics, false).map(with_internals);
    asked.buffered(TOPICS_AT_ONCE).boxed()
}

async fn with_internals((loaded, stats): (Loaded, Option<TopicStats>)) -> Detailed {
    if stats.is_none() || !loaded.name.is_persistent() {
        return (loaded, stats, None);
    }
    let internals = timeout(TOPIC_TIME, loaded.topic.internals()).await;
    (loaded, stats, internals.ok().and_then(Result::ok))
}

/// The topics' figures, summed at each level above them.
#[derive(Default)]
pub struct Overview {
    pub broker: Totals,
    pub namespaces: BTreeMap<NamespaceName, Totals>,
    /// Of the topics that were placed, under `tenant/namespace/range`.
    pub bundles: BTreeMap<String, Totals>,
    pub system_bytes_in: f64,
    pub unanswered: usize,
}

impl Overview {
    pub async fn take(
        topics: Vec<Loaded>,
        with_ages: bool,
        mut visit: impl FnMut(&TopicName, &TopicStats, &Totals),
    ) -> Self {
        let (mut sums, mut reports) = (Self::default(), reports(topics, with_ages));
        while let Some((Loaded { name, bundle, .. }, stats)) = reports.next().await {
            let Some(stats) = stats else {
                sums.unanswered += 1;
                continue;
            };
            let (totals, namespace) = (Totals::of(&stats), name.namespace());
            visit(&name, &stats, &totals);
            sums.broker.add(&totals);
            (sums.namespaces.entry(namespace.clone()).or_default()).add(&totals);
            if let Some(bundle) = bundle {
                let sum = sums.bundles.entry(format!("{namespace}/{bundle}"));
                sum.or_default().add(&totals);
            }
            if name.is_system() {
                sums.system_bytes_in += totals.bytes_in;
            }
        }
        sums
    }
}
