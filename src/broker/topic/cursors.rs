//! What an operator asks of a topic's subscriptions and entries. The task only finds positions;
//! entries are read beside it.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::{SeekTarget, Topic, subscribing::no_subscription, task::TopicTask};
use crate::{
    broker::BrokerError,
    managed_ledger::{Ack, AckSet, BatchBits, Entry, EntrySet, Scan},
    names::{Position, SubscriptionName, TxnId},
};

/// One analysis of a backlog reads this much at most, whatever the settings allow.
const MAX_ANALYZED_BYTES: usize = 256 << 20;

/// A message, or with `excluded` the one after it.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub position: Position,
    /// `None` stands for the whole entry.
    pub batch_index: Option<u32>,
    pub excluded: bool,
}

/// Which entry to show. Counts start at 0, and take in the entries that no consumer can see.
#[derive(Clone, Debug)]
pub enum Pick {
    At(Position),
    /// A count that is too high gives the entry at the other end.
    FromOldest(u64),
    FromNewest(u64),
    Unacknowledged(SubscriptionName, u64),
}

pub struct Picked {
    pub entry: Entry,
    pub is_aborted: bool,
    /// It is not before the first entry of every open transaction.
    pub is_held_back: bool,
}

#[derive(Default)]
pub struct Analysis {
    pub entries: u64,
    pub messages: u64,
    pub first: Option<Position>,
    pub last: Option<Position>,
    /// More of the backlog follows `last`.
    pub is_cut_short: bool,
}

pub struct Transactions {
    /// The open ones, each with its first entry.
    pub starts: Vec<(TxnId, Position)>,
    /// Consumers are given nothing after this.
    pub readable_until: Position,
    /// Since the topic was loaded.
    pub aborted: u64,
    /// When the checkpoint was last written since then, or 0.
    pub checkpointed_ms: u64,
    /// The last entry of the checkpoint's ledger.
    pub checkpoint_end: Option<Position>,
    /// When the topic began and finished replaying its checkpoint.
    pub recovery_ms: (u64, u64),
}

impl TopicTask {
    fn acks_of(&self, name: &SubscriptionName) -> Result<&AckSet, BrokerError> {
        let found = self.subscriptions.get(name);
        Ok(found.ok_or_else(|| no_subscription(name))?.acks())
    }

    fn scan_all(&self, from: Position) -> Scan {
        self.log.scan(from, false).with_unseen()
    }

    fn locate(&self, pick: &Pick) -> Result<Option<Position>, BrokerError> {
        let ledgers = self.log.ledgers();
        let last = ledgers.entries_after(Position::EARLIEST).saturating_sub(1);
        let nth = |n| ledgers.nth_from(Position::EARLIEST, n, &EntrySet::default());
        Ok(match *pick {
            Pick::At(position) => ledgers.first_from(position).filter(|&it| it == position),
            Pick::FromOldest(n) => nth(n.min(last)),
            Pick::FromNewest(n) => nth(last.saturating_sub(n)),
            Pick::Unacknowledged(ref name, n) => {
                let acks = self.acks_of(name)?;
                ledgers.nth_from(acks.mark().next(), n, acks.acknowledged())
            }
        })
    }
}

impl Topic {
    async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&TopicTask) -> Result<T, BrokerError> + Send + 'static,
    ) -> Result<T, BrokerError> {
        self.call(|task, reply, _| reply.send(look(task))).await
    }

    /// Runs `look` on the topic's task, so it must be quick.
    pub async fn look_at_acks<T: Send + 'static>(
        &self,
        name: SubscriptionName,
        look: impl FnOnce(&AckSet) -> T + Send + 'static,
    ) -> Result<T, BrokerError> {
        self.look(move |task| task.acks_of(&name).map(look)).await
    }

    pub async fn subscription_names(&self) -> Result<BTreeSet<SubscriptionName>, BrokerError> {
        self.look(|task| Ok(task.subscriptions.keys().cloned().collect()))
            .await
    }

    pub async fn pick(&self, pick: Pick) -> Result<Option<Picked>, BrokerError> {
        let find = move |task: &TopicTask| {
            Ok(task.locate(&pick)?.map(|position| {
                let is_aborted = task.log.ledgers().hidden().contains(position);
                let is_held_back = position >= task.log.view(false).end();
                (task.scan_all(position), is_aborted, is_held_back)
            }))
        };
        let Some((scan, is_aborted, is_held_back)) = self.look(find).await? else {
            return Ok(None);
        };
        Ok(scan.first().await?.map(|entry| Picked {
            entry,
            is_aborted,
            is_held_back,
        }))
    }

    /// The entry of the place's message, with that and the later messages if they are not all of it.
    /// An entry that is not there counts as a single message.
    pub async fn resolve(&self, place: Place) -> Result<Ack, BrokerError> {
        let (mut first, mut size) = (u32::from(place.excluded), 1);
        if let Some(index) = place.batch_index
            && let Some(found) = self.pick(Pick::At(place.position)).await?
        {
            (first, size) = (first.saturating_add(index), found.entry.messages());
        }
        let (position, remaining) = match first {
            0 => (place.position, None),
            _ if first >= size => (place.position.next(), None),
            _ => (place.position, Some(BatchBits::of_indexes(first..size))),
        };
        Ok(Ack {
            position,
            remaining,
        })
    }

    /// The first entry published at or after `time_ms`, or else the position just past the last one.
    pub async fn first_published_from(
        &self,
        time_ms: u64,
        compacted: bool,
    ) -> Result<Position, BrokerError> {
        let scan = self.look(move |task| Ok(task.log.scan(Position::EARLIEST, compacted)));
        Ok(scan.await?.first_published_from(time_ms).await?)
    }

    /// The entry that has the topic's message `index`, or `EARLIEST` if that entry is deleted.
    pub async fn position_of_index(&self, index: u64) -> Result<Option<Position>, BrokerError> {
        let scan = self
            .look(|task| Ok(task.scan_all(Position::EARLIEST)))
            .await?;
        Ok(scan.first_reaching_index(index).await?.map(|entry| {
            let later = entry.stamp().map_or(0, |it| it.index - index);
            match later < entry.messages().into() {
                true => entry.position(),
                false => Position::EARLIEST,
            }
        }))
    }

    /// Estimated within the ledger of `position`.
    pub async fn bytes_after(&self, position: Position) -> Result<u64, BrokerError> {
        self.look(move |task| Ok(task.log.ledgers().bytes_after(position)))
            .await
    }

    /// Makes consumers that have prefetched entries attach again. Answers once the move is durable.
    pub async fn reset(
        &self,
        name: SubscriptionName,
        target: SeekTarget,
    ) -> Result<(), BrokerError> {
        let target = match target {
            SeekTarget::Entry(target) => target,
            SeekTarget::PublishTime(time_ms) => {
                let name = name.clone();
                let compacted = self.look(move |task| {
                    Ok((task.subscriptions.get(&name)).is_some_and(|it| it.has_compacted_view()))
                });
                Ack {
                    position: self.first_published_from(time_ms, compacted.await?).await?,
                    remaining: None,
                }
            }
        };
        self.call(move |task, reply, now| {
            let mut dismissed = Vec::new();
            task.change_subscription(&name, reply, |it, log| {
                dismissed = it.reset(target, log, now)
            });
            for id in dismissed {
                task.consumers.remove(&id);
            }
            task.chores.ages_quiet_until_ms = 0;
        })
        .await
    }

    /// Expires the messages before `kept`, and answers once that is durable.
    pub async fn expire_before(
        &self,
        name: SubscriptionName,
        kept: Ack,
    ) -> Result<(), BrokerError> {
        self.call(move |task, reply, _| {
            task.change_subscription(&name, reply, |it, log| it.expire_before(kept, log));
        })
        .await
    }

    /// Expires what the broker stored until `time_ms`, on those of `names` that exist.
    pub async fn expire_until(
        &self,
        names: &BTreeSet<SubscriptionName>,
        time_ms: u64,
    ) -> Result<(), BrokerError> {
        let scan = self
            .look(|task| Ok(task.scan_all(Position::EARLIEST)))
            .await?;
        let (position, _) = scan.first_stored_after(time_ms).await?;
        let expire = |name: SubscriptionName| async move {
            let kept = Ack {
                position,
                remaining: None,
            };
            match self.expire_before(name, kept).await {
                Err(BrokerError::NoSubscription(_)) => Ok(()),
                outcome => outcome,
            }
        };
        let expiries = Vec::from_iter(names.iter().cloned().map(expire));
        try_join_all(expiries).await.map(drop)
    }

    pub async fn ends_before(&self, position: Position) -> Result<bool, BrokerError> {
        self.look(move |task| Ok(position > task.log.view(true).mark_before(Position::LATEST)))
            .await
    }

    /// Counts the unacknowledged messages from `from` on.
    pub async fn analyze(
        &self,
        name: SubscriptionName,
        from: Position,
    ) -> Result<Analysis, BrokerError> {
        let list = move |task: &TopicTask| {
            let limits = &task.context.config.ledgers;
            let most = limits.backlog_scan_max_entries;
            let end =
                Instant::now() + Duration::from_millis(limits.backlog_scan_max_time_ms.into());
            let (acks, ledgers) = (task.acks_of(&name)?, task.log.ledgers());
            let next = |from| ledgers.nth_from(from, 0, acks.acknowledged());
            let beyond = |it: &Position| ledgers.hidden().run_end(*it).unwrap_or(*it).next();
            let left = |at| acks.unfinished(at).and_then(|it| it.remaining.clone());
            let backlog =
                std::iter::successors(next(from.max(acks.mark().next())), |it| next(beyond(it)))
                    .filter(|&it| !ledgers.hidden().contains(it))
                    .take(most as usize + 1)
                    .map(|it| (it, left(it)));
            Ok((Vec::from_iter(backlog), task.scan_all(from), most, end))
        };
        let (backlog, mut scan, most, end) = self.look(list).await?;
        let (mut analysis, mut read_bytes) = (Analysis::default(), 0);
        let mut read = Vec::<Entry>::new().into_iter();
        for (position, remaining) in backlog {
            // One entry is always counted, so that the next request has a place to go on from.
            let is_late = analysis.entries > 0 && Instant::now() >= end;
            if is_late || analysis.entries == u64::from(most) || read_bytes >= MAX_ANALYZED_BYTES {
                analysis.is_cut_short = true;
                break;
            }
            let mut entry = read.find(|it| it.position() == position);
            if entry.is_none() {
                scan.skip_to(position);
                let entries = scan.next().await?;
                read_bytes += entries.iter().map(|it| it.body().len()).sum::<usize>();
                read = entries.into_iter();
                entry = read.next();
            }
            let size = entry.map_or(0, |it| it.messages());
            analysis.entries += 1;
            analysis.messages += u64::from(remaining.map_or(size, |it| it.within(size).count()));
            analysis.first.get_or_insert(position);
            analysis.last = Some(position);
        }
        Ok(analysis)
    }

    /// The last entry of the cursor's own ledger, if it has one.
    pub async fn cursor_ledger_end(
        &self,
        name: SubscriptionName,
    ) -> Result<Option<Position>, BrokerError> {
        self.look(move |task| {
            let found = task.subscriptions.get(&name);
            let found = found.ok_or_else(|| no_subscription(&name))?;
            Ok(found.cursor_report(&task.log).ledger_end)
        })
        .await
    }

    pub async fn transactions(&self) -> Result<Transactions, BrokerError> {
        self.look(|task| {
            let view = task.log.view(true);
            Ok(Transactions {
                starts: task.derived.state.open_transactions().collect(),
                readable_until: view.end().previous(),
                aborted: task.derived.transactions().aborted,
                checkpointed_ms: task.derived.stored_ms,
                checkpoint_end: task.derived.ledger_end(),
                recovery_ms: task.derived.recovery_ms,
            })
        })
        .await
    }
}
