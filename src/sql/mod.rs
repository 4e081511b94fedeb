//! SQL over topics, with DataFusion. Queries run on threads of their own, and only read.

mod columns;
mod output;
mod pruning;
mod statement;
mod table;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use datafusion::{
    error::DataFusionError,
    execution::{
        disk_manager::{DiskManagerBuilder, DiskManagerMode},
        runtime_env::{RuntimeEnv, RuntimeEnvBuilder},
    },
};
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::{Semaphore, mpsc, oneshot},
    time::{Instant, interval_at, timeout},
};

use self::output::{Format, Output};
use crate::{
    auth::Caller,
    broker::{Broker, BrokerError},
    config::Config,
};

const MAX_QUERY_BYTES: usize = 64 << 10;
/// Planning recurses as deep as a query's expressions nest.
const STACK_BYTES: usize = 64 << 20;
const NICENESS: i32 = 10;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    query: String,
    #[serde(default)]
    format: Format,
    #[serde(default)]
    skip_undecodable: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SqlError {
    #[error("{0}")]
    Query(String),
    #[error("sqlMaxConcurrentQueries is {0}, and so many are running")]
    Busy(u32),
    #[error(transparent)]
    Broker(#[from] BrokerError),
}

impl From<DataFusionError> for SqlError {
    fn from(error: DataFusionError) -> Self {
        Self::Query(match error.find_root() {
            DataFusionError::External(cause) => cause.to_string(),
            DataFusionError::ResourcesExhausted(_) => {
                "the query needs more memory than sqlMaxMemoryMB leaves it".into()
            }
            other => format!("{:.2000}", other.strip_backtrace()),
        })
    }
}

/// What the parts of one query share.
struct Job {
    broker: Broker,
    caller: Caller,
    /// Storage is read there, so that no connection of the broker's ends up on a query's thread.
    messaging: Handle,
    skips_undecodable: bool,
    bytes_read: AtomicU64,
    bytes_stored: AtomicU64,
    messages: AtomicU64,
    /// How many messages were left out, and why the first few.
    skipped: Mutex<(u64, Vec<String>)>,
}

impl Job {
    async fn ask<T: Send + 'static, F>(
        self: &Arc<Self>,
        question: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T, BrokerError>
    where
        F: Future<Output = Result<T, BrokerError>> + Send + 'static,
    {
        let answer = self.messaging.spawn(question(self.clone())).await;
        answer.map_err(|cause| BrokerError::Unavailable(cause.to_string()))?
    }

    fn progress(&self) -> Value {
        json!({
            "bytesRead": self.bytes_read.load(Relaxed),
            "bytesStored": self.bytes_stored.load(Relaxed),
            "messages": self.messages.load(Relaxed),
        })
    }
}

/// Made for the first query.
struct Workshop {
    threads: Option<Runtime>,
    memory: Arc<RuntimeEnv>,
}

impl Workshop {
    fn open(config: &Config) -> Result<Self, String> {
        let half = std::thread::available_parallelism().map_or(1, |it| it.get().div_ceil(2));
        let count = Some(config.doors.sql_threads as usize).filter(|&it| it > 0);
        let threads = Builder::new_multi_thread()
            .thread_name("sql")
            .worker_threads(count.unwrap_or(half))
            .thread_stack_size(STACK_BYTES)
            // Only on Linux does a thread have a priority of its own.
            .on_thread_start(|| {
                if cfg!(target_os = "linux") {
                    let _ = rustix::process::nice(NICENESS);
                }
            })
            .enable_time()
            .build();
        let memory = RuntimeEnvBuilder::new()
            .with_memory_limit((config.doors.sql_memory_mb as usize) << 20, 1.0)
            .with_disk_manager_builder(
                DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
            )
            .build_arc();
        Ok(Self {
            memory: memory.map_err(|it| it.to_string())?,
            threads: Some(threads.map_err(|it| it.to_string())?),
        })
    }
}

impl Drop for Workshop {
    fn drop(&mut self) {
        self.threads
            .take()
            .into_iter()
            .for_each(Runtime::shutdown_background);
    }
}

#[derive(Default)]
pub struct Engine {
    workshop: OnceLock<Result<Workshop, String>>,
    turns: OnceLock<Arc<Semaphore>>,
}

fn line(event: &Value) -> Bytes {
    format!("{event}\n").into()
}

impl Engine {
    /// Returns once the query is planned, with its lines of JSON. Dropping them stops it.
    pub async fn run(
        &self,
        broker: Broker,
        caller: Caller,
        request: Request,
    ) -> Result<impl Stream<Item = Bytes> + use<>, SqlError> {
        let config = broker.config();
        if request.query.len() > MAX_QUERY_BYTES {
            return Err(SqlError::Query(format!(
                "a query has up to {MAX_QUERY_BYTES} bytes"
            )));
        }
        let (most, seconds) = (config.doors.sql_queries, config.doors.sql_timeout_seconds);
        let turns = self
            .turns
            .get_or_init(|| Semaphore::new(most as usize).into());
        let turn = turns
            .clone()
            .try_acquire_owned()
            .map_err(|_| SqlError::Busy(most))?;
        let workshop = self
            .workshop
            .get_or_init(|| Workshop::open(&config))
            .as_ref();
        let workshop = workshop.map_err(|why| BrokerError::Unavailable(why.clone()))?;
        let job = Arc::new(Job {
            broker,
            caller,
            messaging: Handle::current(),
            skips_undecodable: request.skip_undecodable,
            bytes_read: AtomicU64::new(0),
            bytes_stored: AtomicU64::new(0),
            messages: AtomicU64::new(0),
            skipped: Mutex::default(),
        });
        let ((planned, plan), (lines, mut written)) = (oneshot::channel(), mpsc::channel(2));
        let (memory, mut planned) = (workshop.memory.clone(), Some(planned));
        let work = async move {
            let _turn = turn;
            let run = timeout(
                Duration::from_secs(seconds.into()),
                execute(&job, memory, &request, &mut planned, &lines),
            );
            let late = |_| {
                SqlError::Query(format!(
                    "the query took longer than sqlQueryTimeoutSeconds, which is {seconds}"
                ))
            };
            let outcome = tokio::select! {
                outcome = run => outcome.map_err(late).flatten(),
                () = lines.closed() => return,
            };
            match (outcome, planned) {
                (Ok(()), _) => {}
                (Err(error), Some(planned)) => drop(planned.send(Err(error))),
                (Err(error), None) => drop(
                    lines
                        .send(line(&json!({ "error": error.to_string() })))
                        .await,
                ),
            }
        };
        workshop
            .threads
            .iter()
            .zip([work])
            .for_each(|(threads, work)| drop(threads.spawn(work)));
        plan.await
            .map_err(|_| SqlError::Query("the query has crashed".into()))??;
        Ok(stream::poll_fn(move |context| written.poll_recv(context)))
    }
}

async fn execute(
    job: &Arc<Job>,
    memory: Arc<RuntimeEnv>,
    request: &Request,
    planned: &mut Option<oneshot::Sender<Result<(), SqlError>>>,
    lines: &mpsc::Sender<Bytes>,
) -> Result<(), SqlError> {
    let mut batches = statement::plan(job, memory, &request.query).await?;
    let (mut output, columns) = Output::begin(request.format, batches.schema())?;
    planned.take().map(|it| it.send(Ok(())));
    let send = async |event: Value| drop(lines.send(line(&event)).await);
    send(columns).await;
    let (mut ticks, mut rows) = (
        interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL),
        0,
    );
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let event = tokio::select! {
            batch = batches.next() => match batch.transpose()? {
                Some(batch) => {
                    rows += batch.num_rows();
                    output.add(&batch)?
                }
                None => break,
            },
            _ = ticks.tick() => Some(json!({ "progress": job.progress() })),
        };
        if let Some(event) = event {
            send(event).await;
        }
    }
    if let Some(event) = output.finish()? {
        send(event).await;
    }
    let (mut done, (skipped, warnings)) = (job.progress(), job.skipped.lock().clone());
    (done["rows"], done["skipped"], done["warnings"]) =
        (rows.into(), skipped.into(), warnings.into());
    send(json!({ "done": done })).await;
    Ok(())
}
