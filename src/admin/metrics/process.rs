//! What the process uses of its machine. Only Linux tells, so elsewhere these figures are absent.

use std::{
    fs,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use super::sheet::{Labels, Sheet};
use crate::clock::{Clock, SystemClock};

/// Linux's `USER_HZ`.
const TICKS_PER_SECOND: f64 = 100.0;
/// Over a shorter time the ticks are too coarse for a share.
const LEAST_CPU_PERIOD: Duration = Duration::from_secs(1);
/// Where a container sees its limit, with either version of control groups.
const MEMORY_LIMITS: [&str; 2] = [
    "/sys/fs/cgroup/memory.max",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes",
];

pub static STARTED_MS: LazyLock<u64> = LazyLock::new(|| SystemClock.now_ms());
/// When CPU time was last noted, that time, and the percentage over the period which then ended.
static CPU: LazyLock<Mutex<(Instant, f64, f64)>> =
    LazyLock::new(|| Mutex::new((Instant::now(), 0.0, 0.0)));

pub(super) fn note_start() {
    LazyLock::force(&STARTED_MS);
    LazyLock::force(&CPU);
}

#[derive(Clone, Copy)]
pub struct Usage {
    cpu_seconds: f64,
    /// 100 for each busy core, since the reading before.
    pub cpu_percent: f64,
    pub cores: f64,
    pub resident_bytes: f64,
    virtual_bytes: f64,
    /// Of the machine, or of the container if that is less.
    pub memory_limit_bytes: f64,
    threads: f64,
    open_files: f64,
}

impl Usage {
    pub async fn read() -> Option<Self> {
        tokio::task::spawn_blocking(Self::read_now).await.ok()?
    }

    fn read_now() -> Option<Self> {
        let text = |path: &str| fs::read_to_string(path).ok();
        let (stat, status) = (text("/proc/self/stat")?, text("/proc/self/status")?);
        // After the program's name, which may hold anything, come user and system time in 12th place.
        let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: Option<f64> = ticks.map(|it| it.parse::<f64>().ok()).sum();
        let cpu_seconds = ticks? / TICKS_PER_SECOND;
        let machine = field(&text("/proc/meminfo")?, "MemTotal:")? * 1024.0;
        let limits = MEMORY_LIMITS
            .iter()
            .filter_map(|path| field(&text(path)?, ""));
        Some(Self {
            cpu_seconds,
            cpu_percent: cpu_percent(cpu_seconds),
            cores: thread::available_parallelism().ok()?.get() as f64,
            resident_bytes: field(&status, "VmRSS:")? * 1024.0,
            virtual_bytes: field(&status, "VmSize:")? * 1024.0,
            memory_limit_bytes: limits.fold(machine, f64::min),
            threads: field(&status, "Threads:")?,
            open_files: fs::read_dir("/proc/self/fd").ok()?.count() as f64,
        })
    }
}

/// The number that follows `name` at the start of a line.
fn field(text: &str, name: &str) -> Option<f64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}

fn cpu_percent(cpu_seconds: f64) -> f64 {
    let mut noted = CPU.lock();
    let (period, used) = (noted.0.elapsed(), cpu_seconds - noted.1);
    if period >= LEAST_CPU_PERIOD {
        let percent = 100.0 * used / period.as_secs_f64();
        *noted = (Instant::now(), cpu_seconds, percent);
    }
    noted.2
}

pub(super) fn add(sheet: &mut Sheet, labels: &Labels, usage: Option<Usage>) {
    let mut row = sheet.row(labels);
    row.put("process_start_time_seconds", *STARTED_MS as f64 / 1000.0);
    if let Some(limit) = getrlimit(Resource::Nofile).current {
        row.put("process_max_fds", limit as f64);
    }
    if let Some(it) = usage {
        row.put("process_cpu_seconds_total", it.cpu_seconds)
            .put("process_resident_memory_bytes", it.resident_bytes)
            .put("process_virtual_memory_bytes", it.virtual_bytes)
            .put("process_open_fds", it.open_files)
            .put("process_threads", it.threads);
    }
}
