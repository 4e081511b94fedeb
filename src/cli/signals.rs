//! Requests to stop: SIGTERM and SIGINT.

use std::{
    io,
    time::{Duration, Instant},
};

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Supervisors such as `timeout` signal both a process and its group, which is still one request.
const ECHO: Duration = Duration::from_millis(500);

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    last: Option<Instant>,
}

impl StopSignals {
    /// From here on neither signal ends the process by itself.
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            last: None,
        })
    }

    pub async fn next(&mut self) {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => {}
                _ = self.interrupt.recv() => {}
            }
            if self.last.is_none_or(|last| last.elapsed() > ECHO) {
                self.last = Some(Instant::now());
                return;
            }
        }
    }
}
