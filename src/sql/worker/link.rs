//! The worker's end of its socket. The process ends as soon as the broker's end is closed.

use std::{
    collections::HashMap,
    io::{self, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process::exit,
    sync::Arc,
    thread,
};

use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::sql::wire::{self, HEADER_BYTES, Order, Question, UNASKED, to_json};

pub struct Link {
    socket: Mutex<UnixStream>,
    /// The last tag that was given out, and who waits for which.
    waiting: Mutex<(u32, HashMap<u32, mpsc::UnboundedSender<Bytes>>)>,
}

/// What the broker says to one question. It sends only a few pages ahead.
pub struct Answers {
    link: Arc<Link>,
    tag: u32,
    bodies: mpsc::UnboundedReceiver<Bytes>,
}

fn read_frame(socket: &mut UnixStream) -> io::Result<(u32, Bytes)> {
    let mut header = [0; HEADER_BYTES];
    socket.read_exact(&mut header)?;
    let (tag, length) = wire::read_header(header);
    let mut body = vec![0; length];
    socket.read_exact(&mut body)?;
    Ok((tag, body.into()))
}

impl Link {
    /// The socket is the standard input.
    pub fn open() -> io::Result<(Arc<Self>, Order)> {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let order = serde_json::from_slice(&read_frame(&mut socket)?.1)?;
        let link = Arc::new(Self {
            socket: socket.try_clone()?.into(),
            waiting: Mutex::default(),
        });
        let own = link.clone();
        thread::Builder::new().spawn(move || {
            while let Ok((tag, body)) = read_frame(&mut socket) {
                own.waiting.lock().1.get(&tag).map(|it| it.send(body));
            }
            exit(0)
        })?;
        Ok((link, order))
    }

    /// Blocks while the query's caller is slow to read.
    fn send(&self, tag: u32, body: &[u8]) {
        let (mut socket, header) = (self.socket.lock(), wire::header(tag, body.len()));
        if (socket
            .write_all(&header)
            .and_then(|()| socket.write_all(body)))
        .is_err()
        {
            exit(0)
        }
    }

    pub fn send_line(&self, mut json: Vec<u8>) {
        json.push(b'\n');
        self.send(UNASKED, &json);
    }

    pub fn ask(self: &Arc<Self>, question: &Question) -> Answers {
        let (sender, bodies) = mpsc::unbounded_channel();
        let tag = {
            let (last, all) = &mut *self.waiting.lock();
            *last = last.wrapping_add(1).max(1);
            all.insert(*last, sender);
            *last
        };
        self.send(tag, &to_json(question));
        let link = self.clone();
        Answers { link, tag, bodies }
    }
}

impl Answers {
    pub async fn only<T: DeserializeOwned>(mut self) -> Result<T> {
        let body = self.bodies.recv().await.unwrap_or_default();
        serde_json::from_slice(&body).map_err(|it| DataFusionError::External(it.into()))
    }

    /// Also asks for one more.
    pub async fn next(&mut self) -> Bytes {
        let body = self.bodies.recv().await.unwrap_or_default();
        self.link.send(self.tag, &to_json(&Question::More));
        body
    }
}

impl Drop for Answers {
    fn drop(&mut self) {
        self.link.waiting.lock().1.remove(&self.tag);
        self.link.send(self.tag, &to_json(&Question::Stop));
    }
}
