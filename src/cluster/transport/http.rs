//! Calls as requests to the other broker's admin port, on connections that are kept.

use std::{collections::HashMap, error::Error, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Request, StatusCode, Uri,
    client::conn::http1::{self, SendRequest},
    header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, HOST, UPGRADE},
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::{GUEST_HEADER, LINE, MAX_CALL_BYTES, PEERS_PATH, Transport};
use crate::{
    auth::{Credentials, SetupError},
    client::Socket,
    cluster::Member,
    config::Config,
    host::TcpStream,
};

const CONNECT_TIME: Duration = Duration::from_secs(5);
const CALL_TIME: Duration = Duration::from_secs(120);
/// To one broker. Further calls wait.
const MAX_CONNECTIONS: usize = 256;
const MAX_IDLE: usize = 16;
/// Shorter than the time after which the other side closes an idle connection.
const KEEP_IDLE: Duration = Duration::from_secs(10);
const PROBE_TIME: Duration = Duration::from_secs(1);
const PROBE_HOLDS: Duration = Duration::from_millis(250);
/// More are remembered only while they are in use.
const MAX_PEERS: usize = 1024;

type Failure = Box<dyn Error + Send + Sync>;
type Connection = SendRequest<Full<Bytes>>;

struct Peer {
    turns: Semaphore,
    idle: Mutex<Vec<(Instant, Connection)>>,
    /// When its port was last tried, and whether it was down.
    probed: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

pub struct Http {
    credentials: Credentials,
    wants_tls: bool,
    peers: Mutex<HashMap<String, Arc<Peer>>>,
}

async fn dial(url: &Uri) -> Result<TcpStream, Failure> {
    let (host, port) = url
        .host()
        .zip(url.port_u16())
        .ok_or("its URL lacks a host or a port")?;
    let socket = timeout(
        CONNECT_TIME,
        TcpStream::connect((host.trim_matches(['[', ']']), port)),
    )
    .await??;
    socket.set_nodelay(true)?;
    Ok(socket)
}

async fn speak(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<Connection, Failure> {
    let (connection, driver) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(driver.with_upgrades());
    Ok(connection)
}

impl Http {
    pub fn load(config: &Config) -> Result<Self, SetupError> {
        Ok(Self {
            credentials: Credentials::load(config)?,
            wants_tls: config.peers.tls_enabled,
            peers: Mutex::default(),
        })
    }

    fn peer(&self, url: &str) -> Arc<Peer> {
        let mut peers = self.peers.lock();
        if peers.len() >= MAX_PEERS {
            peers.retain(|_, it| Arc::strong_count(it) > 1);
        }
        let new = || {
            Arc::new(Peer {
                turns: Semaphore::new(MAX_CONNECTIONS),
                idle: Mutex::default(),
                probed: Default::default(),
            })
        };
        peers.entry(url.into()).or_insert_with(new).clone()
    }

    async fn connect(&self, url: &Uri) -> Result<Connection, Failure> {
        let socket = dial(url).await?;
        match (url.scheme_str(), &self.credentials.tls) {
            (Some("https"), Some(tls)) => {
                speak(tls.connect(url.host().unwrap_or_default(), socket).await?).await
            }
            (Some("http"), _) if !self.wants_tls => speak(socket).await,
            (Some("http"), _) => Err("it has no TLS port, and brokerClientTlsEnabled is on".into()),
            _ => Err("it has only a TLS port: set brokerClientTlsEnabled".into()),
        }
    }

    async fn post(&self, url: &str, name: &str, body: Bytes) -> Result<Bytes, Failure> {
        let (peer, url) = (self.peer(url), url.parse::<Uri>()?);
        let mut request = Request::post(format!("{PEERS_PATH}{name}"))
            .header(HOST, url.authority().map_or("", |it| it.as_str()))
            .header(CONTENT_TYPE, "application/json");
        if let Some(header) = self.credentials.header().await? {
            request = request.header(AUTHORIZATION, header);
        }
        let _turn = peer.turns.acquire().await?;
        let mut kept = {
            let mut idle = peer.idle.lock();
            idle.retain(|(since, it)| since.elapsed() < KEEP_IDLE && !it.is_closed());
            idle.pop().map(|it| it.1)
        };
        if let Some(connection) = &mut kept
            && connection.ready().await.is_err()
        {
            kept = None;
        }
        let mut connection = match kept {
            Some(kept) => kept,
            None => self.connect(&url).await?,
        };
        let (head, body) = connection
            .send_request(request.body(Full::new(body))?)
            .await?
            .into_parts();
        let reply = Limited::new(body, MAX_CALL_BYTES)
            .collect()
            .await?
            .to_bytes();
        if head.status != StatusCode::OK {
            return Err(format!(
                "it answers {}: {:.300}",
                head.status,
                String::from_utf8_lossy(&reply)
            )
            .into());
        }
        let mut idle = peer.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push((Instant::now(), connection));
        }
        Ok(reply)
    }
}

#[async_trait]
impl Transport for Http {
    async fn call(&self, to: &Member, name: &'static str, request: Bytes) -> Result<Bytes, String> {
        let outcome = timeout(
            CALL_TIME,
            self.post(to.urls.web(self.wants_tls), name, request),
        )
        .await;
        outcome
            .unwrap_or_else(|late| Err(late.into()))
            .map_err(|it| it.to_string())
    }

    async fn open_line(&self, to: &Member, guest: &str) -> Result<Box<dyn Socket>, String> {
        let open = async {
            let url = to.urls.web(self.wants_tls).parse::<Uri>()?;
            let mut request = Request::get(format!("{PEERS_PATH}{LINE}"))
                .header(HOST, url.authority().map_or("", |it| it.as_str()))
                .header(CONNECTION, "upgrade")
                .header(UPGRADE, "pulsar")
                .header(GUEST_HEADER, guest);
            if let Some(header) = self.credentials.header().await? {
                request = request.header(AUTHORIZATION, header);
            }
            let mut connection = self.connect(&url).await?;
            let reply = connection
                .send_request(request.body(Full::default())?)
                .await?;
            match reply.status() {
                StatusCode::SWITCHING_PROTOCOLS => {
                    Ok(TokioIo::new(hyper::upgrade::on(reply).await?))
                }
                status => Err::<_, Failure>(format!("it answers {status}").into()),
            }
        };
        match timeout(2 * CONNECT_TIME, open)
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            Ok(socket) => Ok(Box::new(socket)),
            Err(cause) => Err(cause.to_string()),
        }
    }

    async fn is_down(&self, member: &Member) -> bool {
        let url = member.urls.web(self.wants_tls);
        let peer = self.peer(url);
        if peer
            .idle
            .lock()
            .iter()
            .any(|(since, it)| since.elapsed() < PROBE_HOLDS && !it.is_closed())
        {
            return false;
        }
        let mut probed = peer.probed.lock().await;
        if let Some((_, is_down)) = probed.filter(|it| it.0.elapsed() < PROBE_HOLDS) {
            return is_down;
        }
        let dialled = timeout(PROBE_TIME, async { dial(&url.parse()?).await }).await;
        probed
            .insert((Instant::now(), !matches!(dialled, Ok(Ok(_)))))
            .1
    }
}
