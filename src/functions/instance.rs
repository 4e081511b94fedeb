//! One instance of a function: a child process, started again for as long as it is wanted.
//!
//! A runner of ours and the broker talk in lines of JSON, over the child's input and output.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    sync::watch,
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep, timeout},
};

use super::{
    launch,
    spec::{Runtime, Spec},
};
use crate::broker::{
    Broker, BrokerError,
    functions::{FunctionName, FunctionRecord, StateChange},
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For a runner to confirm and acknowledge what it has done.
const STOP_TIME: Duration = Duration::from_secs(3);
const MAX_LINE_BYTES: u64 = 256 << 10;
/// One earlier file is kept.
const LOG_BYTES: u64 = 10 << 20;
const TAIL_BYTES: usize = 600;
const MAX_FAULTS: usize = 10;

pub struct Plan {
    pub name: FunctionName,
    pub number: u32,
    pub record: FunctionRecord,
    pub spec: Spec,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub is_running: bool,
    pub error: String,
    pub restarts: u64,
    /// Why it has ended lately, and when.
    pub faults: VecDeque<(String, u64)>,
    /// As its runner gives them.
    pub counts: Value,
}

pub struct Instance {
    pub plan: Arc<Plan>,
    pub report: Arc<Mutex<Report>>,
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Instance {
    pub fn start(broker: Broker, plan: Plan, root: &Path) -> Self {
        let (plan, report, stop) = (
            Arc::new(plan),
            Arc::<Mutex<Report>>::default(),
            watch::Sender::new(false),
        );
        let own = format!("{}-{}", plan.record.id, plan.number);
        let keeper = Keeper {
            folder: root.join("instances").join(&own),
            log: root.join(format!("{:.100}-{own}.log", plan.name.local)),
            plan: plan.clone(),
            report: report.clone(),
            stop: stop.subscribe(),
            broker,
        };
        Self {
            task: tokio::spawn(keeper.run()),
            plan,
            report,
            stop,
        }
    }

    pub async fn stop(self) {
        self.stop.send_replace(true);
        let _ = self.task.await;
    }
}

struct Keeper {
    broker: Broker,
    plan: Arc<Plan>,
    report: Arc<Mutex<Report>>,
    stop: watch::Receiver<bool>,
    folder: PathBuf,
    log: PathBuf,
}

/// Copies a child's output to its log, and returns the end of it.
async fn keep_log(mut output: impl AsyncRead + Unpin, path: PathBuf) -> String {
    let (mut buffer, mut tail) = (vec![0; 16 << 10], Vec::new());
    while let Ok(count @ 1..) = output.read(&mut buffer).await {
        let (bytes, path) = (buffer[..count].to_vec(), path.clone());
        tail.extend(&bytes);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        let write = move || {
            if fs::metadata(&path).is_ok_and(|it| it.len() > LOG_BYTES) {
                fs::rename(&path, path.with_added_extension("1"))?;
            }
            File::options()
                .create(true)
                .append(true)
                .open(path)?
                .write_all(&bytes)
        };
        let _ = spawn_blocking(write).await;
    }
    String::from_utf8_lossy(&tail).trim().to_owned()
}

impl Keeper {
    async fn stopped(&self) {
        let _ = self.stop.clone().wait_for(|it| *it).await;
    }

    async fn run(self) {
        let mut pause = FIRST_PAUSE;
        while !*self.stop.borrow() && self.stop.has_changed().is_ok() {
            let (began, why) = (Instant::now(), self.run_once().await);
            if *self.stop.borrow() {
                break;
            }
            tracing::warn!(
                "instance {} of function {} has ended: {why:?}",
                self.plan.number,
                self.plan.name
            );
            {
                let report = &mut *self.report.lock();
                (report.is_running, report.error, report.restarts) =
                    (false, why.clone(), report.restarts + 1);
                report
                    .faults
                    .push_front((why, self.broker.clock().now_ms()));
                report.faults.truncate(MAX_FAULTS);
            }
            pause = if began.elapsed() > LONGEST_PAUSE {
                FIRST_PAUSE
            } else {
                pause
            };
            tokio::select! {
                () = sleep(pause) => pause = (pause * 2).min(LONGEST_PAUSE),
                () = self.stopped() => {}
            }
        }
        let _ = spawn_blocking(move || fs::remove_dir_all(self.folder)).await;
    }

    /// Returns why it has ended.
    async fn run_once(&self) -> String {
        let prepared = tokio::select! {
            prepared = launch::prepare(&self.broker, &self.plan, &self.folder) => prepared,
            () = self.stopped() => return String::new(),
        };
        let mut child = match prepared.and_then(|mut it| Ok(it.spawn()?)) {
            Ok(child) => child,
            Err(why) => return format!("it cannot be started: {why}"),
        };
        let (Some(mut input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return "it has no pipes".into();
        };
        let (log, mut output) = (
            tokio::spawn(keep_log(errors, self.log.clone())),
            BufReader::new(output),
        );
        let speaks = self.plan.spec.runtime != Some(Runtime::Go);
        if speaks {
            let mut briefing = launch::briefing(&self.broker, &self.plan);
            briefing["schemas"] = launch::schema_types(&self.broker, &self.plan).await;
            tell(&mut input, &briefing).await;
        } else {
            self.note_running();
        }
        let why = self.converse(&mut input, &mut output, speaks).await;
        drop(input);
        // The guard kills the group. A function that has stopped the guard gets no further.
        if timeout(STOP_TIME, child.wait()).await.is_err()
            && let Some(group) = child
                .id()
                .and_then(|it| rustix::process::Pid::from_raw(it.cast_signed()))
        {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        let tail = timeout(STOP_TIME, log).await.ok().and_then(Result::ok);
        why.unwrap_or_else(|status| {
            format!("it has exited with {status}: {}", tail.unwrap_or_default())
        })
    }

    fn note_running(&self) {
        let report = &mut *self.report.lock();
        (report.is_running, report.error, report.counts) = (true, String::new(), Value::Null);
    }

    /// The runner's own words, or else its exit status.
    async fn converse(
        &self,
        input: &mut ChildStdin,
        output: &mut BufReader<ChildStdout>,
        speaks: bool,
    ) -> Result<String, i64> {
        let (mut line, mut deadline) = (Vec::new(), None);
        loop {
            let mut limited = (&mut *output).take(MAX_LINE_BYTES - line.len() as u64);
            tokio::select! {
                read = limited.read_until(b'\n', &mut line) => if !matches!(read, Ok(1..)) { return Err(-1) },
                () = self.stopped(), if deadline.is_none() => {
                    tell(input, &json!({ "stop": true })).await;
                    deadline = Some(Instant::now() + STOP_TIME * u32::from(speaks));
                    continue;
                }
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => return Err(0),
            }
            // The rest of a line that is cut is no JSON, and is passed over.
            if line.starts_with(br#"{"state""#) && !line.ends_with(b"\n") {
                tell(
                    input,
                    &json!({ "error": "the key or the value is too large" }),
                )
                .await;
            }
            let mut said: Value =
                serde_json::from_slice(&std::mem::take(&mut line)).unwrap_or_default();
            let Some((word, value)) = said.as_object_mut().and_then(|it| it.iter_mut().next())
            else {
                continue;
            };
            match word.as_str() {
                "exit" => return Err(value.as_i64().unwrap_or(-1)),
                "error" => return Ok(format!("{:.2000}", value.as_str().unwrap_or_default())),
                "ready" => self.note_running(),
                "counts" => self.report.lock().counts = value.take(),
                "state" => {
                    tell(
                        input,
                        &self
                            .serve_state(value)
                            .await
                            .unwrap_or_else(|why| json!({ "error": why.to_string() })),
                    )
                    .await
                }
                _ => {}
            }
        }
    }

    async fn serve_state(&self, asked: &Value) -> Result<Value, BrokerError> {
        let (key, record) = (asked["key"].as_str().unwrap_or_default(), &self.plan.record);
        let change = match (asked["put"].as_str(), asked["add"].as_i64()) {
            (Some(value), _) => StateChange::Put(
                STANDARD
                    .decode(value)
                    .map_err(|it| BrokerError::Invalid(it.to_string()))?,
            ),
            (_, Some(amount)) => StateChange::Add(amount),
            _ if asked["delete"] == true => StateChange::Delete,
            _ => {
                return Ok(
                    json!({ "value": self.broker.state(record, key).await?.map(|it| STANDARD.encode(it.0)) }),
                );
            }
        };
        self.broker
            .change_state(record, key, &change)
            .await
            .map(|()| json!({}))
    }
}

/// A child that does not listen has ended, or soon will.
async fn tell(input: &mut ChildStdin, message: &Value) {
    let _ = timeout(
        STOP_TIME,
        input.write_all(format!("{message}\n").as_bytes()),
    )
    .await;
}
