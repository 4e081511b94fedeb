//! The two halves of a client's socket. A plain socket is used bare, so TLS costs it nothing.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::BufMut;
use tokio::{
    io::{AsyncReadExt, AsyncWrite, DuplexStream, ReadHalf},
    task::JoinHandle,
};
use tokio_rustls::server::TlsStream;

use super::peer::Peer;
use crate::{
    auth::Stream,
    host::{OwnedReadHalf, TcpStream},
};

pub(super) enum Reading {
    Plain(OwnedReadHalf),
    Within(ReadHalf<DuplexStream>),
    Tls(ReadHalf<Box<TlsStream<TcpStream>>>),
}

impl Reading {
    /// Waits for input without a buffer. TLS has one of its own, and hands over little at a time.
    pub async fn ready(&self) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.readable().await,
            Self::Tls(_) | Self::Within(_) => Ok(()),
        }
    }

    pub async fn read_buf(&mut self, buffer: &mut impl BufMut) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read_buf(buffer).await,
            Self::Within(pipe) => pipe.read_buf(buffer).await,
            Self::Tls(socket) => socket.read_buf(buffer).await,
        }
    }
}

/// Starts the task that writes the peer's outbox.
pub(super) fn split(stream: Stream, peer: Arc<Peer>) -> (Reading, JoinHandle<io::Result<()>>) {
    match stream {
        Stream::Plain(socket) => {
            let (reading, writing) = socket.into_split();
            let write = async move { peer.write_to(writing).await };
            (Reading::Plain(reading), tokio::spawn(write))
        }
        Stream::Within(pipe) => {
            let (reading, writing) = tokio::io::split(pipe);
            let write = async move { peer.write_to(writing).await };
            (Reading::Within(reading), tokio::spawn(write))
        }
        Stream::Tls(socket) => {
            let (reading, inner) = tokio::io::split(socket);
            let writing = WriteThrough { inner, taken: None };
            let write = async move { peer.write_to(writing).await };
            (Reading::Tls(reading), tokio::spawn(write))
        }
    }
}

/// Counts bytes as written only once they have left TLS's buffer, where the end of a burst would
/// otherwise wait for the next one. A write that is pending must be repeated with the same bytes.
struct WriteThrough<W> {
    inner: W,
    taken: Option<usize>,
}

impl<W: AsyncWrite + Unpin> AsyncWrite for WriteThrough<W> {
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.taken.is_none() {
            let taken = ready!(Pin::new(&mut self.inner).poll_write_vectored(context, slices))?;
            self.taken = Some(taken);
        }
        ready!(self.as_mut().poll_flush(context))?;
        Poll::Ready(Ok(self.taken.take().unwrap_or_default()))
    }

    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncWriteExt, BufWriter};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_buffered_write_reaches_a_slow_reader_once_even_if_it_is_interrupted() {
        let (socket, mut client) = tokio::io::duplex(10);
        let (inner, sent) = (BufWriter::new(socket), Vec::from_iter(0..100));
        let mut writing = WriteThrough { inner, taken: None };
        let stalled = tokio::time::timeout(Duration::from_secs(1), writing.write(&sent));
        assert!(stalled.await.is_err());
        let write = async {
            writing.write_all(&sent).await.unwrap();
            drop(writing);
        };
        let mut received = Vec::new();
        let ((), read) = tokio::join!(write, client.read_to_end(&mut received));
        assert_eq!((read.unwrap(), received), (100, sent));
    }
}
