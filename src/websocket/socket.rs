//! One socket from its upgrade to its end. Neither side is read faster than the other takes it.

use std::{
    future::{pending, poll_fn},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{SinkExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};

use super::{
    Failure, Route,
    frames::{BAD_JSON, OTHER_ERROR},
};
use crate::client::Socket;

/// Frames each way before other tasks get their turn.
const FRAMES_PER_TURN: usize = 128;
const FAREWELL: Duration = Duration::from_secs(2);
/// RFC 6455 leaves the codes from here on to applications. Pulsar's own are added to it.
const OWN_CODES: u16 = 4000;
const MAX_REASON_BYTES: usize = 123;

pub trait Session: Send + 'static {
    /// Whether it takes another frame.
    fn has_room(&self) -> bool;

    fn take(&mut self, text: &str) -> Result<(), Failure>;

    /// The next frame to send, if it `may_answer`.
    fn poll(
        &mut self,
        context: &mut Context<'_>,
        may_answer: bool,
    ) -> Poll<Result<String, Failure>>;

    fn close(self) -> impl Future<Output = ()> + Send;
}

/// `None` if the client has gone.
type End = Option<(CloseCode, String)>;

fn failed(failure: Failure) -> End {
    let code = match failure.status {
        400 => CloseCode::from(OWN_CODES + BAD_JSON),
        401 | 403 => CloseCode::Policy,
        _ => CloseCode::from(OWN_CODES + OTHER_ERROR),
    };
    Some((code, failure.reason))
}

fn broken(error: Error) -> End {
    match error {
        Error::Capacity(_) => Some((
            CloseCode::Size,
            "the frame is over webSocketMaxTextFrameSize".into(),
        )),
        Error::Utf8(_) => Some((CloseCode::Invalid, "the frame is not UTF-8".into())),
        Error::Protocol(why) => Some((CloseCode::Protocol, why.to_string())),
        _ => None,
    }
}

struct Conversation<S, T> {
    socket: WebSocketStream<S>,
    session: T,
    heard: Instant,
}

impl<S: Socket, T: Session> Conversation<S, T> {
    /// Returns whether there may be more to do.
    fn turn(&mut self, context: &mut Context<'_>) -> Result<bool, End> {
        let mut taken = 0;
        while taken < FRAMES_PER_TURN
            && self.session.has_room()
            && let Poll::Ready(frame) = self.socket.poll_next_unpin(context)
        {
            (taken, self.heard) = (taken + 1, Instant::now());
            match frame.ok_or(None)?.map_err(broken)? {
                Message::Text(text) => self.session.take(&text).map_err(failed)?,
                Message::Binary(_) => {
                    return Err(Some((CloseCode::Unsupported, "frames are text".into())));
                }
                Message::Close(_) => return Err(None),
                _ => {}
            }
        }
        let (was_full, mut sent) = (!self.session.has_room(), 0);
        while sent < FRAMES_PER_TURN {
            let may_answer = self
                .socket
                .poll_ready_unpin(context)
                .map_err(broken)?
                .is_ready();
            let Poll::Ready(text) = self.session.poll(context, may_answer) else {
                break;
            };
            self.socket
                .start_send_unpin(Message::text(text.map_err(failed)?))
                .map_err(broken)?;
            sent += 1;
        }
        let _ = self.socket.poll_flush_unpin(context).map_err(broken)?;
        Ok(taken.max(sent) == FRAMES_PER_TURN || (was_full && self.session.has_room()))
    }

    async fn run(&mut self, idle: Duration) -> End {
        let mut check_at = Instant::now() + idle / 2;
        loop {
            let turns = poll_fn(|context| {
                match self.turn(context) {
                    Ok(true) => context.waker().wake_by_ref(),
                    Ok(false) => {}
                    Err(end) => return Poll::Ready(end),
                }
                Poll::Pending
            });
            tokio::select! {
                end = turns => return end,
                () = sleep_until(check_at) => {}
            }
            if !self.session.has_room() {
                self.heard = Instant::now();
            }
            let silence = self.heard.elapsed();
            if silence >= idle {
                return Some((
                    CloseCode::Away,
                    "silent for webSocketSessionIdleTimeoutMillis".into(),
                ));
            }
            check_at = self.heard + if silence < idle / 2 { idle / 2 } else { idle };
            if silence >= idle / 2 {
                let _ = self
                    .socket
                    .start_send_unpin(Message::Ping(Default::default()));
            }
        }
    }
}

pub async fn converse(
    socket: impl Socket,
    session: impl Session,
    route: &Route,
    stop: impl Future<Output = ()>,
) {
    let config = route.broker.config();
    let limit = Some(config.doors.web_socket_frame_bytes as usize);
    let sizes = WebSocketConfig::default()
        .read_buffer_size(4096)
        .write_buffer_size(16 << 10);
    let sizes = sizes.max_frame_size(limit).max_message_size(limit);
    let socket = WebSocketStream::from_raw_socket(socket, Role::Server, Some(sizes)).await;
    let mut own = Conversation {
        socket,
        session,
        heard: Instant::now(),
    };
    let expiry = async {
        match route.caller.expires_ms() {
            Some(ms) => {
                sleep(Duration::from_millis(
                    ms.saturating_sub(route.broker.clock().now_ms()),
                ))
                .await
            }
            None => pending().await,
        }
    };
    let end = tokio::select! {
        end = own.run(Duration::from_millis(config.doors.web_socket_idle_ms.into())) => end,
        () = expiry => Some((CloseCode::Policy, "the credentials have expired".into())),
        () = stop => Some((CloseCode::Away, "the broker is shutting down".into())),
    };
    let Conversation {
        mut socket,
        session,
        ..
    } = own;
    // First, so that a client that has seen its socket close finds its acks stored and its place free.
    let _ = timeout(FAREWELL, session.close()).await;
    let frame = end.map(|(code, why)| CloseFrame {
        code,
        reason: why[..why.floor_char_boundary(MAX_REASON_BYTES)].into(),
    });
    let farewell = async {
        let _ = socket.close(frame).await;
        let _ = socket.flush().await;
        // Closing with input unread would reset the connection, and lose the code.
        let _ = tokio::io::AsyncWriteExt::shutdown(socket.get_mut()).await;
        tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await
    };
    let _ = timeout(FAREWELL, farewell).await;
}
