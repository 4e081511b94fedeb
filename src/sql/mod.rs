//! SQL over topics. DataFusion counts only part of its memory and cannot always be interrupted, so
//! each query runs in a process of its own, the [`worker`]. The broker's [`Desk`] reads for it.

mod desk;
mod wire;
pub mod worker;

use std::{
    io,
    os::fd::OwnedFd,
    process::Stdio,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    net::UnixStream,
    process::{Child, Command},
    sync::{Semaphore, mpsc},
    time::timeout,
};

pub use self::wire::Request;
use self::{desk::Desk, wire::Order};
use crate::{
    auth::Caller,
    broker::{Broker, BrokerError},
};

const MAX_QUERY_BYTES: usize = 64 << 10;
const MAX_LAST_WORDS: u64 = 2000;
const OUT_OF_MEMORY: &str = "the query needs more memory than sqlMaxMemoryMB allows";

#[derive(Debug, thiserror::Error)]
pub enum SqlError {
    #[error("{0}")]
    Query(String),
    #[error("sqlMaxConcurrentQueries is {0}, and so many are running")]
    Busy(u32),
    #[error(transparent)]
    Broker(#[from] BrokerError),
}

#[derive(Default)]
pub struct Engine {
    turns: OnceLock<Arc<Semaphore>>,
}

impl Engine {
    /// Returns once the query is planned, with its lines of JSON. Dropping them stops it.
    pub async fn run(
        &self,
        broker: Broker,
        caller: Caller,
        request: Request,
    ) -> Result<impl Stream<Item = Bytes> + use<>, SqlError> {
        if request.query.len() > MAX_QUERY_BYTES {
            return Err(SqlError::Query(format!(
                "a query has up to {MAX_QUERY_BYTES} bytes"
            )));
        }
        let settings = &broker.config().doors;
        let (most, seconds) = (settings.sql_queries, settings.sql_timeout_seconds);
        let turns = self
            .turns
            .get_or_init(|| Semaphore::new(most as usize).into());
        let turn = (turns.clone().try_acquire_owned()).map_err(|_| SqlError::Busy(most))?;
        let half = std::thread::available_parallelism().map_or(1, |it| it.get().div_ceil(2));
        let order = Order {
            request,
            threads: Some(settings.sql_threads as usize)
                .filter(|&it| it > 0)
                .unwrap_or(half),
            memory_bytes: (settings.sql_memory_mb as usize) << 20,
        };
        let (mut child, socket) = start().map_err(|why| {
            BrokerError::Unavailable(format!("a process for the query cannot be started: {why}"))
        })?;
        let (lines, mut written) = mpsc::channel(1);
        tokio::spawn(async move {
            let serve = async {
                match Desk::serve(broker, caller, socket, &order, &lines).await? {
                    desk::End::Done => Ok(()),
                    desk::End::HungUp => Err(SqlError::Query(cause_of_death(&mut child).await)),
                }
            };
            let late = |_| {
                SqlError::Query(format!(
                    "the query took longer than sqlQueryTimeoutSeconds, which is {seconds}"
                ))
            };
            let outcome = tokio::select! {
                outcome = timeout(Duration::from_secs(seconds.into()), serve) => {
                    outcome.map_err(late).flatten()
                }
                () = lines.closed() => Ok(()),
            };
            let _ = child.kill().await;
            drop(turn);
            if let Err(error) = outcome {
                let _ = lines.send(Err(error)).await;
            }
        });
        let stopped = || BrokerError::Unavailable("the query was stopped".into());
        let columns = written.recv().await.ok_or_else(stopped)??;
        let as_line = |error: SqlError| format!("{}\n", json!({ "error": error.to_string() }));
        let rest = stream::poll_fn(move |context| written.poll_recv(context))
            .map(move |line| line.unwrap_or_else(|error| as_line(error).into()));
        Ok(stream::iter([columns]).chain(rest))
    }
}

fn start() -> io::Result<(Child, UnixStream)> {
    // This one stays valid when an upgrade replaces the file.
    let program = match cfg!(target_os = "linux") {
        true => "/proc/self/exe".into(),
        false => std::env::current_exe()?,
    };
    let (own, its) = std::os::unix::net::UnixStream::pair()?;
    own.set_nonblocking(true)?;
    let child = Command::new(program)
        .arg0("geminga")
        .arg("sql-worker")
        .env_clear()
        // Or the allocator would map a gigabyte before the worker's limit is set.
        .env("MIMALLOC_ARENA_EAGER_COMMIT", "0")
        .stdin(OwnedFd::from(its))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    Ok((child, UnixStream::from_std(own)?))
}

async fn cause_of_death(child: &mut Child) -> String {
    let mut said = Vec::new();
    if let Some(errors) = child.stderr.take() {
        let _ = errors.take(MAX_LAST_WORDS).read_to_end(&mut said).await;
    }
    let said = String::from_utf8_lossy(&said);
    if said.contains("memory allocation of") || said.contains("capacity overflow") {
        return OUT_OF_MEMORY.into();
    }
    if said.contains("overflowed its stack") {
        return "the query is nested too deeply".into();
    }
    let status = (child.wait().await).map_or_else(|it| it.to_string(), |it| it.to_string());
    format!("the query's process has ended ({status}) {}", said.trim())
}
