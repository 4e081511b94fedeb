//! Writes that wait together go to ZooKeeper as one request, and so share one of its fsyncs.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot};
use zookeeper_client::{Acls, Client, CreateMode, Error, MultiWriteError, MultiWriteResult};

use super::link::Link;
use crate::{config::Config, metadata::MetadataError};

/// Writers wait for room beyond this.
const MAX_QUEUED: usize = 4096;
/// More than a request takes for one write, besides its path and value.
const FRAMING_BYTES: usize = 256;

pub enum Action {
    Create(Bytes),
    Set(Bytes, Option<i32>),
    Delete(Option<i32>),
}

pub struct Write {
    pub path: String,
    pub action: Action,
}

impl Write {
    pub fn bytes(&self) -> usize {
        let data = match &self.action {
            Action::Create(data) | Action::Set(data, _) => data.len(),
            Action::Delete(_) => 0,
        };
        FRAMING_BYTES + 2 * self.path.len() + data
    }
}

/// The node's new version, or what ZooKeeper said.
pub type Outcome = Result<i32, Error>;
type Queued = (Write, oneshot::Sender<Result<Outcome, MetadataError>>);

pub struct Batcher(mpsc::Sender<Queued>);

impl Batcher {
    pub fn start(config: &Config, link: &Arc<Link>) -> Self {
        let settings = &config.metadata;
        let count = if settings.batching_enabled {
            settings.batch_operations
        } else {
            1
        };
        let bytes = (settings.batch_kb << 10).min(settings.max_request_bytes);
        let (sender, queue) = mpsc::channel(MAX_QUEUED);
        tokio::spawn(run(
            Arc::downgrade(link),
            queue,
            count as usize,
            bytes as usize,
        ));
        Self(sender)
    }

    pub async fn write(&self, write: Write) -> Result<Outcome, MetadataError> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.0.send((write, reply)).await;
        outcome.await.unwrap_or(Ok(Err(Error::ClientClosed)))
    }
}

async fn run(
    link: Weak<Link>,
    mut queue: mpsc::Receiver<Queued>,
    max_count: usize,
    max_bytes: usize,
) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, MAX_QUEUED).await > 0 {
        let Some(link) = link.upgrade() else { return };
        let connection = link.connection().await;
        let (mut batches, mut bytes) = (Vec::<Vec<Queued>>::new(), 0);
        // Whoever has given up must not be surprised by a late write.
        for queued in waiting.drain(..).filter(|it| !it.1.is_closed()) {
            bytes += queued.0.bytes();
            match batches.last_mut() {
                Some(batch) if batch.len() < max_count && bytes <= max_bytes => batch.push(queued),
                _ => {
                    bytes = queued.0.bytes();
                    batches.push(vec![queued]);
                }
            }
        }
        match connection {
            Ok(it) => {
                drop(join_all(batches.into_iter().map(|batch| send(&it.client, batch))).await)
            }
            Err(error) => {
                for (_, reply) in batches.into_iter().flatten() {
                    let _ = reply.send(Err(error.clone()));
                }
            }
        }
    }
}

async fn send(client: &Client, batch: Vec<Queued>) {
    let (writes, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    let outcomes = match commit(client, &writes).await {
        Ok(versions) => versions.into_iter().map(Ok).collect(),
        // One failed condition undoes them all, so each tries again alone.
        Err(MultiWriteError::OperationFailed { .. }) if writes.len() > 1 => {
            let alone = async |write| Ok(commit(client, write).await?[0]);
            join_all(writes.chunks(1).map(alone)).await
        }
        Err(error) => vec![Err(error.into()); writes.len()],
    };
    for (reply, outcome) in replies.into_iter().zip(outcomes) {
        let _ = reply.send(Ok(outcome));
    }
}

async fn commit(client: &Client, writes: &[Write]) -> Result<Vec<i32>, MultiWriteError> {
    let mut multi = client.new_multi_writer();
    let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
    let (mut ends, mut count) = (Vec::with_capacity(writes.len()), 0);
    for (index, Write { path, action }) in writes.iter().enumerate() {
        let added = match action {
            // At version 0 it would be taken for a container.
            Action::Create(data) if data.is_empty() => {
                count += 1;
                (multi.add_create(path, data, &options))
                    .and_then(|()| multi.add_set_data(path, data, None))
            }
            Action::Create(data) => multi.add_create(path, data, &options),
            Action::Set(data, version) => multi.add_set_data(path, data, *version),
            Action::Delete(version) => multi.add_delete(path, *version),
        };
        added.map_err(|source| MultiWriteError::OperationFailed { index, source })?;
        ends.push(count);
        count += 1;
    }
    let results = multi.commit().await?;
    let version = |end: usize| match results.get(end) {
        Some(MultiWriteResult::SetData { stat }) => stat.version,
        _ => 0,
    };
    Ok(ends.into_iter().map(version).collect())
}
