//! The embedded metadata store. `docs/formats/metadata.md` describes its files.
//!
//! One thread owns sled. It carries out the requests that queued during its last commit, in order,
//! commits them together, and only then answers. Reads go through it too, so none sees a write
//! before it is durable.

mod disk;
mod room;
#[cfg(test)]
mod tests;
mod tree;

use std::{
    path::{Path, PathBuf},
    thread,
    time::Instant,
};

use async_trait::async_trait;
use bytes::Bytes;
use metrics::{counter, histogram};
use tokio::sync::{mpsc, oneshot};

use self::{disk::Folder, tree::Tree};
use super::{Expect, MetadataError, MetadataStore, Node, Version, rules};

/// Callers beyond this many wait their turn. It also bounds one commit.
const QUEUE_LENGTH: usize = 256;
/// What Pulsar calls this store on the metrics page.
const STORE_LABEL: &str = "metadata-store";

/// Sends a request's result, or the reason why it could not be committed.
type Reply = Box<dyn FnOnce(Result<(), MetadataError>)>;
type Job = Box<dyn FnOnce(Result<&mut Tree, MetadataError>) -> Reply + Send>;

enum Request {
    Run(Job),
    Close,
}

pub struct SledStore {
    dir: PathBuf,
    requests: mpsc::Sender<Request>,
}

impl SledStore {
    /// Opens the store in `dir`, or creates it. Blocks.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, MetadataError> {
        let dir = dir.as_ref().to_path_buf();
        let (requests, queue) = mpsc::channel(QUEUE_LENGTH);
        let (opened, outcome) = std::sync::mpsc::channel();
        let path = dir.clone();
        let run = move || match Owner::open(&path) {
            Ok(owner) => {
                let _ = opened.send(Ok(()));
                owner.serve(queue);
            }
            Err(error) => drop(opened.send(Err(error))),
        };
        thread::Builder::new()
            .name("metadata".into())
            .spawn(run)
            .map_err(|error| disk::failure(&dir, error))?;
        // sled meets some kinds of damage with a panic, which ends the thread.
        outcome
            .recv()
            .map_err(|_| disk::failure(&dir, "its files are damaged"))??;
        Ok(Self { dir, requests })
    }

    /// Finishes the requests made so far and releases the folder. Later requests fail.
    pub async fn close(&self) {
        if self.requests.send(Request::Close).await.is_ok() {
            self.requests.closed().await;
        }
    }

    /// `kind` is Pulsar's word for the request on the metrics page.
    async fn run<T: Send + 'static>(
        &self,
        kind: &'static str,
        work: impl FnOnce(&mut Tree) -> Result<T, MetadataError> + Send + 'static,
    ) -> Result<T, MetadataError> {
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(move |tree| {
            let result = tree.and_then(work);
            Box::new(move |committed| drop(reply.send(committed.and(result))))
        });
        let closed = || disk::failure(&self.dir, "it is closed");
        let start = Instant::now();
        let sent = self.requests.send(Request::Run(job)).await;
        sent.map_err(|_| closed())?;
        let outcome = answer.await.map_err(|_| closed())?;
        measure(kind, start, outcome.as_ref().err());
        outcome
    }
}

fn measure(kind: &'static str, start: Instant, error: Option<&MetadataError>) {
    let status = error.map_or("success", |_| "fail");
    let labels = &[("name", STORE_LABEL), ("type", kind), ("status", status)];
    let ms = start.elapsed().as_secs_f64() * 1000.0;
    histogram!("pulsar_metadata_store_ops_latency_ms", labels).record(ms);
    let is_fault = matches!(error, Some(MetadataError::Unavailable(_)));
    counter!("geminga_metadata_failures_total").increment(is_fault.into());
}

#[async_trait]
impl MetadataStore for SledStore {
    async fn get(&self, path: &str) -> Result<Option<Node>, MetadataError> {
        rules::check_path(path)?;
        let path = path.to_owned();
        self.run("get", move |tree| tree.get(&path)).await
    }

    async fn children(&self, path: &str) -> Result<Vec<String>, MetadataError> {
        let path = rules::check_parent(path)?.to_owned();
        self.run("get", move |tree| tree.children(&path)).await
    }

    async fn put(&self, path: &str, data: Bytes, expect: Expect) -> Result<Version, MetadataError> {
        rules::check_put(path, &data)?;
        counter!("pulsar_metadata_store_put_bytes_total", "name" => STORE_LABEL)
            .increment(data.len() as u64);
        let path = path.to_owned();
        self.run("put", move |tree| tree.put(&path, &data, expect))
            .await
    }

    async fn delete(&self, path: &str, expect: Expect) -> Result<(), MetadataError> {
        rules::check_path(path)?;
        let path = path.to_owned();
        self.run("del", move |tree| tree.delete(&path, expect))
            .await
    }

    async fn next_number(&self, path: &str) -> Result<u64, MetadataError> {
        rules::check_path(path)?;
        let path = path.to_owned();
        self.run("put", move |tree| tree.next_number(&path)).await
    }
}

/// The state of the store's thread.
struct Owner {
    /// sled refuses all work after one I/O error, so it is dropped and the next request reopens it.
    tree: Option<Tree>,
    /// Declared last, so that the lock outlives sled.
    folder: Folder,
}

impl Owner {
    fn open(dir: &Path) -> Result<Self, MetadataError> {
        let folder = Folder::lock(dir)?;
        let tree = Some(Tree::open(&folder)?);
        Ok(Self { tree, folder })
    }

    fn serve(mut self, mut queue: mpsc::Receiver<Request>) {
        let mut batch = Vec::new();
        let mut closing = false;
        while !closing && queue.blocking_recv_many(&mut batch, QUEUE_LENGTH) > 0 {
            let mut waiting = Vec::new();
            for request in batch.drain(..) {
                match request {
                    Request::Run(job) => self.carry_out(job, &mut waiting),
                    Request::Close => closing = true,
                }
            }
            self.commit(&mut waiting);
        }
        // `close` waits for the queue to be dropped, so the folder is released first.
        drop(self);
    }

    fn carry_out(&mut self, job: Job, waiting: &mut Vec<Reply>) {
        let tree = match &mut self.tree {
            Some(tree) => tree,
            None => match Tree::open(&self.folder) {
                Ok(tree) => self.tree.insert(tree),
                Err(error) => return job(Err(error))(Ok(())),
            },
        };
        waiting.push(job(Ok(tree)));
        // With nothing to make durable, or no way to, an answer need not wait for the batch.
        if !tree.disk.can_defer_commit() {
            self.commit(waiting);
        }
    }

    fn commit(&mut self, waiting: &mut Vec<Reply>) {
        let committed = self.tree.as_mut().map_or(Ok(()), |tree| tree.disk.commit());
        if let Err(error) = &committed {
            tracing::error!("{error}; it will be reopened");
            self.tree = None;
            self.folder.forget_unsynced();
        }
        for reply in waiting.drain(..) {
            reply(committed.clone());
        }
    }
}
