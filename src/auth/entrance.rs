//! The ports of one door, and what is known of a client before it says anything.

use std::{future::poll_fn, io, net::SocketAddr, sync::Arc, task::Poll};

use rustls::pki_types::CertificateDer;
use tokio::{
    io::{DuplexStream, duplex},
    sync::mpsc,
};
use tokio_rustls::server::TlsStream;

use super::{Caller, Tls};
use crate::host::{self, TcpListener, TcpStream};

const PIPE_BYTES: usize = 64 << 10;
const WAITING_GUESTS: usize = 1024;

pub struct Entrance {
    pub socket: TcpListener,
    pub tls: Option<Tls>,
    /// The advertised listener that lookups through this port default to.
    pub listener: Option<Arc<str>>,
}

impl Entrance {
    fn is_private(&self) -> bool {
        let bound = self.socket.local_addr();
        self.tls.is_none() && bound.is_ok_and(|it| it.ip().to_canonical().is_loopback())
    }
}

#[derive(Default)]
pub struct Entrances {
    all: Vec<Entrance>,
    /// Ports take turns, so that a busy one cannot shut out the others.
    next: usize,
    guests: Option<mpsc::Receiver<Arrival>>,
}

/// Lets another door of this process bring in a client that it has authenticated.
#[derive(Clone)]
pub struct SideDoor(mpsc::Sender<Arrival>);

impl SideDoor {
    pub async fn enter(&self, address: SocketAddr, caller: Caller) -> io::Result<DuplexStream> {
        let (near, far) = duplex(PIPE_BYTES);
        let way = Way::Within(far, caller);
        let sent = self
            .0
            .send(Arrival {
                address,
                way,
                is_private: false,
                listener: None,
            })
            .await;
        sent.map(|()| near)
            .map_err(|_| io::Error::other("the broker is shutting down"))
    }
}

impl Entrances {
    pub fn add(&mut self, entrance: Entrance) {
        self.all.push(entrance);
    }

    pub fn side_door(&mut self) -> SideDoor {
        let (door, guests) = mpsc::channel(WAITING_GUESTS);
        self.guests = Some(guests);
        SideDoor(door)
    }

    /// Cancelling it loses no connection.
    pub async fn accept(&mut self) -> io::Result<Arrival> {
        poll_fn(|context| {
            for _ in 0..self.all.len() {
                let entrance = &self.all[self.next];
                self.next = (self.next + 1) % self.all.len();
                if let Poll::Ready(accepted) = entrance.socket.poll_accept(context) {
                    return Poll::Ready(accepted.map(|(socket, address)| Arrival {
                        address,
                        way: Way::Port(socket, entrance.tls.clone()),
                        is_private: entrance.is_private(),
                        listener: entrance.listener.clone(),
                    }));
                }
            }
            match self.guests.as_mut().map(|it| it.poll_recv(context)) {
                Some(Poll::Ready(Some(guest))) => Poll::Ready(Ok(guest)),
                _ => Poll::Pending,
            }
        })
        .await
    }
}

/// A connection before its TLS handshake.
pub struct Arrival {
    pub address: SocketAddr,
    way: Way,
    is_private: bool,
    listener: Option<Arc<str>>,
}

enum Way {
    Port(TcpStream, Option<Tls>),
    Within(DuplexStream, Caller),
}

pub enum Stream {
    Within(DuplexStream),
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

/// How a client came in.
#[derive(Clone)]
pub struct Origin {
    pub address: SocketAddr,
    pub listener: Option<Arc<str>>,
    /// The port is plain and on loopback, so nothing but this machine's own bounds guard it.
    pub is_private: bool,
    pub is_tls: bool,
    /// Who it is, if it has come by the side door.
    pub vouched: Option<Caller>,
    /// Verified against the trusted authorities.
    pub(super) certificate: Option<CertificateDer<'static>>,
}

impl Origin {
    /// Of a client whose request another broker has passed on.
    pub fn relayed(address: SocketAddr, listener: Option<Arc<str>>) -> Self {
        Self {
            address,
            listener,
            is_private: false,
            is_tls: false,
            vouched: None,
            certificate: None,
        }
    }

    pub fn has_certificate(&self) -> bool {
        self.certificate.is_some()
    }
}

impl Arrival {
    /// The share of the process's file descriptors that are in use, this connection's included.
    pub fn descriptor_use(&self) -> f64 {
        match &self.way {
            Way::Port(socket, _) => host::descriptor_use(socket),
            Way::Within(..) => 0.0,
        }
    }

    /// `None` if the connection is lost or its handshake fails, which is logged.
    pub async fn open(self) -> Option<(Stream, Origin)> {
        let address = self.address;
        let opened = self.try_open().await.inspect_err(|error| {
            // Port probes come and go without a word, and deserve none.
            if error.kind() == io::ErrorKind::InvalidData {
                tracing::warn!("the TLS handshake with {address} failed: {error}");
            } else {
                tracing::debug!("lost {address} before the end of the handshake: {error}");
            }
        });
        opened.ok()
    }

    async fn try_open(self) -> io::Result<(Stream, Origin)> {
        let mut origin = Origin {
            address: self.address,
            listener: self.listener,
            is_private: self.is_private,
            is_tls: matches!(self.way, Way::Port(_, Some(_))),
            vouched: None,
            certificate: None,
        };
        let (socket, tls) = match self.way {
            Way::Port(socket, tls) => (socket, tls),
            Way::Within(pipe, caller) => {
                origin.vouched = Some(caller);
                return Ok((Stream::Within(pipe), origin));
            }
        };
        socket.set_nodelay(true)?;
        let Some(tls) = tls else {
            return Ok((Stream::Plain(socket), origin));
        };
        // Boxed, or every plain connection's task would have room for a handshake.
        let stream = Box::pin(tls.accept(socket)).await?;
        let chain = stream.get_ref().1.peer_certificates();
        origin.certificate = chain.and_then(<[_]>::first).cloned();
        Ok((Stream::Tls(Box::new(stream)), origin))
    }
}
