//! Who may publish to a topic, and which of their sends reach its log.

use super::{
    AccessMode, Granted, Sends,
    request::{AttachProducer, ProducerId, ProducerRequest, ProducerSpec, Request},
    task::{Awaited, TopicTask},
};
use crate::{
    broker::{
        BrokerError,
        link::{Hold, Reply},
    },
    clock::Now,
    names::{Position, TxnId},
    protocol::target_cluster,
};

/// Pulsar's key for the number that fences exclusive producers.
const EPOCH_KEY: &str = "pulsar.topic.epoch";
/// Most producers on one topic, waiting ones included.
const MAX_PRODUCERS: usize = 100_000;

impl TopicTask {
    pub(super) fn producer_epoch(&self) -> Option<u64> {
        self.log.property(EPOCH_KEY)?.parse().ok()
    }

    pub(super) fn attach_producer(&mut self, mut attach: Box<AttachProducer>, now: Now) {
        if attach.wanted.strong_count() == 0 {
            return;
        }
        let usage = self.usage.as_ref();
        if let Some(counted) = usage.and_then(|it| it.counting(&self.context.config)) {
            return self.after(counted, |task, (), now| {
                task.handle(Request::AttachProducer(attach), now);
            });
        }
        if let Err(error) = self.check_publishing(&attach) {
            return attach.reply.send(Err(error));
        }
        let spec = &attach.spec;
        if let Some((id, namesake)) = self.producers.named(&spec.client.name)
            && spec.name_is_generated
            && spec.epoch > namesake.spec.epoch
        {
            self.producers.dismiss(id);
        }
        if spec.access == AccessMode::ExclusiveWithFencing {
            self.producers.dismiss_all();
            for waiter in self.waiting_producers.drain(..) {
                waiter
                    .reply
                    .send(Err(fenced("another producer has taken the topic")));
            }
        }
        // A producer is exclusive within its cluster, so replicators come and go beside it.
        let is_local = |spec: &ProducerSpec| spec.source_cluster().is_none();
        let first = (self.producers.iter()).find(|it| is_local(spec) && is_local(&it.1.spec));
        let namesake = self.producers.named(&spec.client.name);
        let is_free = (self.waiting_producers.is_empty() || !is_local(spec))
            && first.is_none_or(|(_, it)| [it.spec.access, spec.access] == [AccessMode::Shared; 2]);
        if is_free && namesake.is_none() {
            return match self.check_room_for_producer(spec) {
                Ok(()) => self.admit_producer(*attach, now),
                Err(error) => attach.reply.send(Err(error)),
            };
        }
        if !attach.probed
            && let Some((holder, it)) = namesake.or(first)
        {
            attach.probed = true;
            return self.after(it.link.probe(), move |task, alive, now| {
                if !alive {
                    task.producers.dismiss(holder);
                }
                task.handle(Request::AttachProducer(attach), now);
            });
        }
        let refusal = match spec.access {
            AccessMode::WaitForExclusive => {
                attach.link.queued();
                return self.waiting_producers.push_back(*attach);
            }
            AccessMode::Shared if is_free => BrokerError::ProducerConflict(format!(
                "Producer with name '{}' is already connected to topic",
                spec.client.name
            )),
            AccessMode::Shared => {
                BrokerError::ProducerConflict("the topic has an exclusive producer".to_owned())
            }
            _ => fenced("the topic has other producers"),
        };
        attach.reply.send(Err(refusal));
    }

    fn check_publishing(&self, attach: &AttachProducer) -> Result<(), BrokerError> {
        self.check_placement()?;
        self.check_not_migrating(attach)?;
        let source = attach.spec.source_cluster();
        if let Some(name) = source.filter(|&it| it == self.context.config.network.cluster_name) {
            let reason = format!(
                "cluster {name} cannot replicate to itself: each needs its own clusterName and URLs"
            );
            return Err(BrokerError::NotAllowed(reason));
        }
        // A lookup may have been redirected here, to a peer of the cluster that it wants.
        let local = &self.context.config.network.cluster_name;
        if let Some(target) = target_cluster(&attach.spec.client.name).filter(|it| it != local) {
            let reason = format!("this is cluster {local}, and the replicator is for {target}");
            return Err(BrokerError::NotAllowed(reason));
        }
        if self.is_terminating || self.log.terminated().is_some() {
            return Err(BrokerError::Terminated);
        }
        let exclusive = attach.spec.access != AccessMode::Shared;
        if exclusive
            && attach
                .spec
                .topic_epoch
                .is_some_and(|own| Some(own) < self.producer_epoch())
        {
            return Err(fenced("another producer has had the topic since"));
        }
        if self.producers.len() + self.waiting_producers.len() >= MAX_PRODUCERS {
            let reason = format!("the topic has its limit of {MAX_PRODUCERS} producers");
            return Err(BrokerError::NotAllowed(reason));
        }
        if self.policy.encryption_required && !attach.spec.encrypts && source.is_none() {
            return Err(BrokerError::Unencrypted);
        }
        self.check_quotas()?;
        self.check_tenant_storage()?;
        Ok(self.log.check_writable()?)
    }

    fn admit_producer(&mut self, attach: AttachProducer, now: Now) {
        let AttachProducer {
            id,
            spec,
            link,
            reply,
            ..
        } = attach;
        let current = self.producer_epoch();
        let next = || {
            spec.topic_epoch
                .unwrap_or(current.map_or(0, |it| it.saturating_add(1)))
        };
        let epoch = (spec.access != AccessMode::Shared).then(next);
        if let Some(new) = epoch.filter(|_| epoch != current) {
            self.log.set_property(EPOCH_KEY, new.to_string());
        }
        let dedup = self.derived.state.dedup.as_ref();
        let last_sequence = dedup.and_then(|it| it.last_sequence(&spec.client.name));
        self.producers.attach(id, spec, link, now);
        let granted = Granted {
            last_sequence,
            epoch,
        };
        let stored = Awaited::List(epoch.map_or(0, |_| self.log.last_change()));
        self.when(stored, now, move |_, _| reply.send(Ok(granted)));
    }

    /// Gives a topic that has no producer to the one that has waited longest.
    pub(super) fn promote_waiter(&mut self, now: Now) {
        while self.producers.local_count() == 0
            && let Some(waiter) = self.waiting_producers.pop_front()
        {
            match self.check_publishing(&waiter) {
                Ok(()) => self.admit_producer(waiter, now),
                Err(error) => waiter.reply.send(Err(error)),
            }
        }
    }

    /// For a request that no rate limit holds back.
    pub(super) fn serve_producer(&mut self, id: ProducerId, request: ProducerRequest, now: Now) {
        match request {
            ProducerRequest::Detach(reply) => {
                if let (Some(gone), Some(dedup)) =
                    (self.producers.remove(id), &mut self.derived.state.dedup)
                {
                    dedup.note_detached(&gone.spec.client.name, now.ms);
                }
                self.waiting_producers.retain(|it| it.id != id);
                self.producers.when_flushed(reply);
            }
            ProducerRequest::Refuse(send, error, hold) => {
                // Once a later send is stored, the resend of this one would pass for a duplicate.
                let is_resent = *error == BrokerError::Checksum && self.policy.deduplication;
                self.producers.refuse(id, send, *error);
                if is_resent || self.is_replicator(id) {
                    self.producers.dismiss(id);
                }
                self.release_when_flushed(hold);
            }
            ProducerRequest::Mark(send, marker, hold) => {
                self.producers.confirm_marker(id, send, marker);
                self.release_when_flushed(hold);
            }
            ProducerRequest::Publish(sends, hold) => self.publish(id, sends, hold, now),
        }
    }

    /// It sends again whatever is refused, so nothing that it has sent since may be stored.
    fn is_replicator(&mut self, id: ProducerId) -> bool {
        self.producers
            .get_mut(id)
            .is_some_and(|it| it.spec.source_cluster().is_some())
    }

    fn publish(&mut self, id: ProducerId, mut sends: Sends, hold: Hold, now: Now) {
        if self.check_tenant_storage().is_err() {
            // Its client attaches again, and is told why it cannot.
            self.producers.dismiss(id);
        }
        if !self.producers.contains(id) {
            return;
        }
        sends.note_withheld(&self.policy.placement.remotes);
        let is_replicator = self.is_replicator(id);
        let exceptions = self.sift(&sends, is_replicator, now);
        if exceptions.is_empty() {
            (self.producers).publish(id, sends, Some(hold), &mut self.log, now);
            return self.report_storage();
        }
        // From the back, so that each send is moved once.
        let mut cut = |(index, refusal): (usize, _)| {
            let after = sends.split_off(index + 1);
            (sends.split_off(index).manifest.ids[0], refusal, after)
        };
        let rest = Vec::from_iter(exceptions.into_iter().rev().map(&mut cut));
        self.producers.publish(id, sends, None, &mut self.log, now);
        for (send, refusal, after) in rest.into_iter().rev() {
            match refusal {
                Some(error) if is_replicator => {
                    self.producers.refuse(id, send, error);
                    self.producers.dismiss(id);
                }
                Some(error) => self.producers.refuse(id, send, error),
                None => self.producers.confirm_duplicate(id, send),
            }
            self.producers.publish(id, after, None, &mut self.log, now);
        }
        self.release_when_flushed(hold);
        self.report_storage();
    }

    /// The sends that must not reach the log, by index: with their refusal, unless they are duplicates.
    fn sift(
        &mut self,
        sends: &Sends,
        ends_at_refusal: bool,
        now: Now,
    ) -> Vec<(usize, Option<BrokerError>)> {
        let deduplicates = self.derived.state.dedup.is_some() && self.name.is_persistent();
        if deduplicates || sends.needs_checkpoint {
            self.derived
                .require(&self.name, &self.context.logs, &mut self.log);
        } else if !self.may_refuse(sends) {
            return Vec::new();
        }
        let mut exceptions = Vec::new();
        for index in 0..sends.entries.len() {
            let facts = sends.manifest.facts(index);
            if let Err(error) = self.check_send(sends, index, &facts) {
                exceptions.push((index, Some(error)));
                if ends_at_refusal {
                    break;
                }
            } else if let Some(dedup) = self.derived.state.dedup.as_mut().filter(|_| deduplicates)
                && !dedup.accept(&facts, now.ms)
            {
                exceptions.push((index, None));
            }
        }
        exceptions
    }

    fn release_when_flushed(&mut self, hold: Hold) {
        self.producers.when_flushed(Reply::new(|_| drop(hold)));
    }

    pub(super) fn check_transaction(&self, txn: TxnId) -> Result<(), BrokerError> {
        if !self.name.is_persistent() {
            return Err(BrokerError::Unsupported(
                "transactions on non-persistent topics",
            ));
        }
        if !self.context.admissions.admits(txn, &self.name) {
            let reason = format!("transaction {txn} is not open on topic {}", self.name);
            return Err(BrokerError::TransactionState(reason));
        }
        Ok(())
    }

    /// Runs `sequel` once every send so far has been confirmed or has failed.
    pub(super) fn after_flush(&mut self, sequel: impl FnOnce(&mut Self, Now) + Send + 'static) {
        let (reply, flushed) = Reply::channel();
        self.producers.when_flushed(reply);
        self.after(flushed, |task, _, now| sequel(task, now));
    }

    /// As `after_flush`, and only once no crash can bring back a send that has failed.
    fn after_final_flush(&mut self, sequel: impl FnOnce(&mut Self, Now) + Send + 'static) {
        self.after_flush(|task, now| task.when(Awaited::List(task.log.last_change()), now, sequel));
    }

    pub(super) fn end_transaction(&mut self, txn: TxnId, commit: bool, reply: Reply<()>) {
        self.after_final_flush(move |task, now| {
            task.derived.end_transaction(txn, commit, &mut task.log);
            let mut cursors = Vec::new();
            for subscription in task.subscriptions.values_mut() {
                let (reply, stored) = Reply::channel();
                subscription.end_transaction(txn, commit, &task.log, reply);
                cursors.push(stored);
            }
            let checkpoint = Awaited::Checkpoint(task.derived.sync_point(&task.log));
            task.when(checkpoint, now, move |task, _| {
                task.derived.release_transaction(txn, &mut task.log);
                task.log_changed = true;
                let stored = futures_util::future::try_join_all(cursors);
                task.after(stored, |_, outcome, _| reply.send(outcome.map(drop)));
            });
        });
    }

    pub(super) fn terminate(&mut self, reply: Reply<Position>) {
        if !self.name.is_persistent() {
            let reason = "a non-persistent topic cannot be terminated".to_owned();
            return reply.send(Err(BrokerError::NotAllowed(reason)));
        }
        self.is_terminating = true;
        self.producers.dismiss_all();
        self.after_flush(|task, now| {
            let last = task.log.terminate();
            task.log_changed = true;
            task.when(Awaited::List(task.log.last_change()), now, move |_, _| {
                reply.send(Ok(last))
            });
        });
    }
}

fn fenced(reason: &str) -> BrokerError {
    BrokerError::Fenced(reason.to_owned())
}
