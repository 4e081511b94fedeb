//! The process that runs one query, with DataFusion. All that it can reach is its broker's socket.

mod columns;
mod link;
mod output;
mod pruning;
mod statement;
mod table;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use datafusion::error::{DataFusionError, Result};
use futures_util::StreamExt;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::{
    runtime::Builder,
    time::{Instant, MissedTickBehavior, interval_at},
};

use self::{link::Link, output::Output};
use super::{
    OUT_OF_MEMORY,
    wire::{Order, Question, to_json},
};

/// Planning recurses as deep as a query's expressions nest.
const STACK_BYTES: usize = 64 << 20;
const NICENESS: i32 = 10;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// What the parts of the query share.
struct Job {
    link: Arc<Link>,
    order: Order,
    bytes_read: AtomicU64,
    bytes_stored: AtomicU64,
    messages: AtomicU64,
    /// How many messages were left out, and why the first few.
    skipped: Mutex<(u64, Vec<String>)>,
}

impl Job {
    fn progress(&self) -> Value {
        json!({
            "bytesRead": self.bytes_read.load(Relaxed),
            "bytesStored": self.bytes_stored.load(Relaxed),
            "messages": self.messages.load(Relaxed),
        })
    }

    fn tell(&self, event: &Value) {
        self.link.send_line(to_json(event));
    }
}

fn refusal(reason: impl ToString) -> DataFusionError {
    DataFusionError::External(reason.to_string().into())
}

fn explain(error: &DataFusionError) -> String {
    let reason = match error.find_root() {
        DataFusionError::External(cause) => cause.to_string(),
        DataFusionError::ResourcesExhausted(_) => OUT_OF_MEMORY.into(),
        other => other.strip_backtrace(),
    };
    format!("{reason:.2000}")
}

/// From here on it can open no file or socket, and an allocation beyond its memory ends it.
fn confine(order: &Order) -> io::Result<()> {
    // If the machine runs out all the same, this process should go first.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let memory = order.memory_bytes + order.threads * STACK_BYTES;
    for (resource, most) in [
        (Resource::Data, memory as u64),
        (Resource::Core, 0),
        (Resource::Nofile, 0),
    ] {
        let most = Some(most.min(getrlimit(resource).current.unwrap_or(most)));
        let (current, maximum) = (most, most);
        setrlimit(resource, Rlimit { current, maximum })?;
    }
    Ok(())
}

/// The whole life of the process.
pub fn run() -> io::Result<()> {
    let _ = rustix::process::nice(NICENESS);
    let (link, order) = Link::open()?;
    let threads = Builder::new_multi_thread()
        .worker_threads(order.threads)
        .thread_stack_size(STACK_BYTES)
        .enable_time()
        .build()?;
    confine(&order)?;
    let job = Job {
        link: link.clone(),
        order,
        bytes_read: AtomicU64::new(0),
        bytes_stored: AtomicU64::new(0),
        messages: AtomicU64::new(0),
        skipped: Mutex::default(),
    };
    let outcome = threads.block_on(threads.spawn(execute(job.into())));
    threads.shutdown_background();
    link.ask(&match outcome? {
        Ok(()) => Question::Done,
        Err(error) => Question::Failed(explain(&error)),
    });
    Ok(())
}

async fn execute(job: Arc<Job>) -> Result<()> {
    let mut batches = statement::plan(&job).await?;
    let mut output = Output::begin(&job, batches.schema())?;
    let mut ticks = interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut rows = 0;
    loop {
        tokio::select! {
            batch = batches.next() => {
                let Some(batch) = batch.transpose()? else { break };
                rows += batch.num_rows();
                output.add(&batch)?;
            }
            _ = ticks.tick() => job.tell(&json!({ "progress": job.progress() })),
        }
    }
    output.finish()?;
    let (mut done, (skipped, warnings)) = (job.progress(), job.skipped.lock().clone());
    (done["rows"], done["skipped"], done["warnings"]) =
        (rows.into(), skipped.into(), warnings.into());
    job.tell(&json!({ "done": done }));
    Ok(())
}
