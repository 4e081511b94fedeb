//! Pulsar's WebSocket API. A socket is a client of the binary protocol, with a connection to the owner
//! of each of its partitions, so every permission and limit there holds here too.

mod consumer;
mod frames;
mod link;
mod options;
mod producer;
mod publisher;
mod socket;

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use tokio::time::{Instant, Sleep, sleep_until};

pub use self::{
    consumer::Consumer,
    link::{Failure, Guest, Route},
    options::Query,
    producer::Producer,
    publisher::{Outgoing, Publisher, Publishing},
    socket::{Session, converse},
};

/// A timer that is set only while something is due.
#[derive(Default)]
struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// Wakes the task by `due`, and perhaps sooner.
    fn watch(&mut self, due: Option<Instant>, context: &mut Context<'_>) {
        let serves =
            |timer: &Sleep| !timer.is_elapsed() && due.is_none_or(|it| timer.deadline() <= it);
        if !self.0.as_deref().is_some_and(serves) {
            self.0 = due.map(|at| Box::pin(sleep_until(at)));
        }
        if let Some(Poll::Ready(())) = self.0.as_mut().map(|it| it.as_mut().poll(context)) {
            self.0 = None;
            context.waker().wake_by_ref();
        }
    }
}
