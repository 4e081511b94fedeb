//! Runs the real binary and talks to it from outside: a process harness, HTTP helpers, and a
//! blocking frame-level client that shares only the generated wire types with the broker.
//!
//! ```ignore
//! let broker = Broker::start();
//! let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
//! broker.producer("t").send("hello");
//! consumer.flow(1);
//! assert_eq!(consumer.receive().text(), "hello");
//! assert_eq!(broker.get("/admin/v2/persistent/public/default/t/stats").status, 200);
//! ```

// Each test binary uses its own part of this module.
#![allow(dead_code, unused_imports)]

mod connection;
mod consumer;
#[path = "../../src/fixtures/mod.rs"]
mod fixtures;
mod http;
mod process;
mod producer;
pub mod wire;

use std::{
    env,
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

pub use connection::{Connection, Refusal};
pub use consumer::{Consumer, Delivery, Subscribe, numbers};
pub use fixtures::{java, seeded, skip, small_volume};
pub use http::Response;
pub use process::{Broker, Setup, geminga};
pub use producer::{Outgoing, Producer};
pub use wire::{Id, proto};

/// How long anything may take before a test gives up. Generous, since machines get busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        let pause = (start.elapsed() / 4).as_millis().clamp(2, 100);
        thread::sleep(Duration::from_millis(pause as u64));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// The full name of a topic in the default namespace. A full name stays as it is.
pub fn full_name(topic: &str) -> String {
    if topic.contains("://") {
        topic.to_owned()
    } else {
        format!("persistent://public/default/{topic}")
    }
}
