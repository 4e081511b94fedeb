//! Replies that grow with the number of topics. They are made as they are sent, and few at a time.

use std::{io, time::Duration};

use axum::{
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};

const CHUNK_BYTES: usize = 64 << 10;
/// For a whole reply, with its wait for a turn.
const REPLY_TIME: Duration = Duration::from_secs(120);
/// For the reader to take one chunk, so that one which has stalled gives up its turn.
const CHUNK_TIME: Duration = Duration::from_secs(10);

static TURNS: Semaphore = Semaphore::const_new(4);

/// `parts` is not polled until the reply has its turn.
pub fn respond(content_type: &'static str, parts: BoxStream<'static, String>) -> Response {
    let (sender, chunks) = mpsc::channel(1);
    tokio::spawn(async move {
        tokio::select! {
            _ = timeout(REPLY_TIME, write(parts, &sender)) => {}
            () = sender.closed() => {}
        }
    });
    let body = stream::unfold(chunks, |mut chunks| async {
        // The error breaks the connection, so that a part is never taken for the whole.
        let cut = || Err(io::Error::other("the reply has taken too long"));
        let chunk = chunks.recv().await.map_or_else(cut, Ok).transpose()?;
        Some((chunk, chunks))
    });
    ([(CONTENT_TYPE, content_type)], Body::from_stream(body)).into_response()
}

/// Sends `None` after the last chunk.
async fn write(
    mut parts: BoxStream<'static, String>,
    sender: &mpsc::Sender<Option<String>>,
) -> Option<()> {
    let _turn = TURNS.acquire().await;
    let mut chunk = String::new();
    while let Some(part) = parts.next().await {
        chunk.push_str(&part);
        if chunk.len() >= CHUNK_BYTES {
            let full = Some(std::mem::take(&mut chunk));
            sender.send_timeout(full, CHUNK_TIME).await.ok()?;
        }
    }
    sender.send_timeout(Some(chunk), CHUNK_TIME).await.ok()?;
    sender.send_timeout(None, CHUNK_TIME).await.ok()
}
