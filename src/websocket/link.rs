//! One producer or consumer on one log, which follows that log from owner to owner.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::BytesMut;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWrite},
    time::{Instant, sleep, timeout},
};

use crate::{
    auth::{Caller, SideDoor},
    broker::{Access, Broker, BrokerError, serving::Owner},
    client::Socket,
    names::TopicName,
    protocol::{
        Command, Frame, PROTOCOL_VERSION, WireCommand, encode_frame,
        proto::{CommandConnect, CommandPong, ServerError},
        split_frame,
    },
};

const MAX_PARTITIONS: u32 = 1024;
const OPENED_AT_ONCE: usize = 16;
const ATTACH_TIME: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 4096;
/// The other side is a broker, which keeps to its own limit.
const MAX_FRAME_BYTES: usize = i32::MAX as usize;

/// With the HTTP status that stands for it.
#[derive(Clone, Debug)]
pub struct Failure {
    pub status: u16,
    pub reason: String,
}

impl Failure {
    pub fn new(status: u16, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.into(),
        }
    }

    fn may_pass(&self) -> bool {
        self.status == 503
    }

    fn refused(code: ServerError, reason: String) -> Self {
        use ServerError as E;
        let status = match code {
            E::AuthenticationError => 401,
            E::AuthorizationError => 403,
            E::TopicNotFound | E::SubscriptionNotFound => 404,
            E::ProducerBusy
            | E::ConsumerBusy
            | E::ProducerFenced
            | E::ConsumerAssignError
            | E::IncompatibleSchema => 409,
            E::TopicTerminatedError => 410,
            E::NotAllowedError | E::InvalidTopicName => 412,
            E::ProducerBlockedQuotaExceededException => 429,
            _ => 503,
        };
        Self { status, reason }
    }
}

impl From<BrokerError> for Failure {
    fn from(error: BrokerError) -> Self {
        let status = match error {
            BrokerError::Unauthenticated(_) => 401,
            BrokerError::Forbidden(_) => 403,
            BrokerError::NotFound(_) => 404,
            BrokerError::Unavailable(_) | BrokerError::Elsewhere(_) | BrokerError::Metadata(_) => {
                503
            }
            BrokerError::Storage(_) => 500,
            _ => 412,
        };
        Self::new(status, error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(
            503,
            format!("the connection to the topic's broker is lost: {error}"),
        )
    }
}

/// A client, as one broker describes it to another.
#[derive(Serialize, Deserialize)]
pub struct Guest {
    pub address: SocketAddr,
    pub roles: Vec<String>,
}

impl Guest {
    pub fn from_header(value: &[u8]) -> Option<Self> {
        serde_json::from_slice(&STANDARD.decode(value).ok()?).ok()
    }
}

/// How one client reaches its topics.
pub struct Route {
    pub broker: Broker,
    pub side_door: SideDoor,
    pub caller: Caller,
    pub address: SocketAddr,
}

impl Route {
    /// Attaches to each log of the topic by `request`, and gives the answers.
    pub(super) async fn open_all(
        self: &Arc<Self>,
        topic: &TopicName,
        request: impl Fn(&TopicName) -> Vec<u8>,
    ) -> Result<Vec<(Link, Command)>, Failure> {
        self.broker
            .authorize(&self.caller, Access::Lookup(topic))
            .await?;
        let logs = match self.broker.partitions(topic, true).await? {
            count @ ..=MAX_PARTITIONS => topic.logs(count).map_err(BrokerError::from)?,
            _ => {
                return Err(Failure::new(
                    412,
                    format!("a socket takes up to {MAX_PARTITIONS} partitions: name one"),
                ));
            }
        };
        let open = |log: TopicName| {
            let (route, request) = (self.clone(), request(&log));
            async move {
                let (line, answer) = route
                    .clone()
                    .attach(log.clone(), request, Some(Instant::now() + ATTACH_TIME / 3))
                    .await?;
                Ok((
                    Link {
                        route,
                        log,
                        state: State::Open(line),
                    },
                    answer,
                ))
            }
        };
        stream::iter(Vec::from_iter(logs.into_iter().map(open)))
            .buffered(OPENED_AT_ONCE)
            .try_collect()
            .await
    }

    /// Tries until it is refused for good, or `deadline` has passed.
    async fn attach(
        self: Arc<Self>,
        log: TopicName,
        request: Vec<u8>,
        deadline: Option<Instant>,
    ) -> Result<(Line, Command), Failure> {
        let mut pause = FIRST_PAUSE;
        loop {
            let attempt = timeout(ATTACH_TIME, self.try_attach(&log, &request)).await;
            match attempt.unwrap_or_else(|late| Err(io::Error::from(late).into())) {
                Err(failure)
                    if failure.may_pass() && deadline.is_none_or(|it| Instant::now() < it) =>
                {
                    sleep(pause).await
                }
                outcome => return outcome,
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn try_attach(
        &self,
        log: &TopicName,
        request: &[u8],
    ) -> Result<(Line, Command), Failure> {
        let (socket, owner_gone): (Box<dyn Socket>, _) = match self.broker.owner_of(log).await? {
            Owner::Here => (
                Box::new(
                    self.side_door
                        .enter(self.address, self.caller.clone())
                        .await?,
                ),
                None,
            ),
            Owner::There(owner) => {
                let guest = Guest {
                    address: self.address,
                    roles: self.caller.roles().map(Into::into).collect(),
                };
                let guest = STANDARD.encode(serde_json::to_vec(&guest).map_err(io::Error::from)?);
                let (socket, broker) = (
                    self.broker.open_line(&owner, &guest).await?,
                    self.broker.clone(),
                );
                (
                    socket,
                    Some(async move { broker.departure(&owner).await }.boxed()),
                )
            }
        };
        let mut line = Line {
            socket,
            owner_gone,
            input: BytesMut::new(),
            output: Vec::new(),
            written: 0,
        };
        let connect = CommandConnect {
            client_version: concat!("Geminga-WebSocket-", env!("CARGO_PKG_VERSION")).into(),
            protocol_version: Some(PROTOCOL_VERSION),
            ..Default::default()
        };
        line.output = [&frame(&connect), request].concat();
        loop {
            match poll_fn(|context| line.poll(context, true)).await?.command {
                Command::Error(error) => {
                    return Err(Failure::refused(error.error(), error.message));
                }
                answer @ (Command::Success(_) | Command::ProducerSuccess(_)) => {
                    return Ok((line, answer));
                }
                Command::CloseProducer(_) | Command::CloseConsumer(_) => {
                    return Err(Failure::new(503, "the topic is being unloaded"));
                }
                _ => {}
            }
        }
    }
}

pub fn frame(command: &impl WireCommand) -> Vec<u8> {
    let mut frame = Vec::new();
    encode_frame(command, 0, &mut frame);
    frame
}

struct Line {
    socket: Box<dyn Socket>,
    /// A broker that is frozen closes no socket.
    owner_gone: Option<BoxFuture<'static, ()>>,
    input: BytesMut,
    output: Vec<u8>,
    written: usize,
}

impl Line {
    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.output.len() {
            match ready!(
                Pin::new(&mut self.socket).poll_write(context, &self.output[self.written..])
            )? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => self.written += bytes,
            }
        }
        self.written = 0;
        self.output.clear();
        self.output.shrink_to(READ_BYTES);
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll(&mut self, context: &mut Context<'_>, reads: bool) -> Poll<io::Result<Frame>> {
        loop {
            if reads
                && let Some(frame) =
                    split_frame(&mut self.input, MAX_FRAME_BYTES).map_err(io::Error::other)?
            {
                match frame.command {
                    Command::Ping(_) => encode_frame(&CommandPong {}, 0, &mut self.output),
                    _ => return Poll::Ready(Ok(frame)),
                }
                continue;
            }
            let _ = self.poll_flush(context)?;
            if self
                .owner_gone
                .as_mut()
                .is_some_and(|it| it.poll_unpin(context).is_ready())
            {
                return Poll::Ready(Err(io::Error::other("it has left the cluster")));
            }
            if !reads {
                return Poll::Pending;
            }
            self.input.reserve(READ_BYTES);
            if ready!(pin!(self.socket.read_buf(&mut self.input)).poll(context))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }
}

enum State {
    Open(Line),
    Opening(BoxFuture<'static, Result<(Line, Command), Failure>>),
    Ended(Failure),
}

pub enum Event {
    Frame(Box<Frame>),
    /// It has to be told how to `reopen`.
    Lost,
    /// What was queued before is gone.
    Reopened,
    Ended(Failure),
}

pub struct Link {
    route: Arc<Route>,
    pub log: TopicName,
    state: State,
}

impl Link {
    pub fn partition(&self) -> i32 {
        self.log
            .as_partition()
            .map_or(-1, |(_, index)| index.cast_signed())
    }

    pub fn reopen(&mut self, request: Vec<u8>) {
        self.state = State::Opening(
            self.route
                .clone()
                .attach(self.log.clone(), request, None)
                .boxed(),
        );
    }

    /// Dropped unless it is attached.
    pub fn queue(&mut self, frame: &[u8]) {
        if let State::Open(line) = &mut self.state {
            line.output.extend_from_slice(frame);
        }
    }

    pub fn unwritten(&self) -> usize {
        match &self.state {
            State::Open(line) => line.output.len(),
            _ => 0,
        }
    }

    pub fn poll(&mut self, context: &mut Context<'_>, reads: bool) -> Poll<Event> {
        Poll::Ready(match &mut self.state {
            State::Open(line) => match ready!(line.poll(context, reads)) {
                Ok(Frame {
                    command: Command::CloseProducer(_) | Command::CloseConsumer(_),
                    ..
                })
                | Err(_) => Event::Lost,
                Ok(frame) => Event::Frame(frame.into()),
            },
            State::Opening(opening) => {
                let event;
                (self.state, event) = match ready!(opening.poll_unpin(context)) {
                    Ok((line, _)) => (State::Open(line), Event::Reopened),
                    Err(failure) => (State::Ended(failure.clone()), Event::Ended(failure)),
                };
                event
            }
            State::Ended(failure) => Event::Ended(failure.clone()),
        })
    }

    /// Sends what is queued and then `request`, and waits for the broker's answer.
    pub async fn close(mut self, request: Vec<u8>) {
        self.queue(&request);
        if let State::Open(mut line) = self.state {
            while let Ok(frame) = poll_fn(|context| line.poll(context, true)).await
                && !matches!(frame.command, Command::Success(_) | Command::Error(_))
            {}
        }
    }
}
