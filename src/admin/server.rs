//! HTTP connections: how many, how slow, and how they end.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use axum::body::Body;
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{guard::Guard, limits::limit, stall::Timed};
use crate::auth::{Arrival, Entrances, Origin, Stream};

/// What a connection may buffer, unless a request's head is allowed to be larger.
const BUFFER_BYTES: usize = 64 * 1024;
/// For the requests under way when the server is told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// More than the binary protocol may take, so that an operator gets in. The rest are for storage.
const MOST_DESCRIPTOR_USE: f64 = 0.9;
/// After a failed accept, which mostly means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

pub async fn run(mut entrances: Entrances, guard: Arc<Guard>, stop: impl Future<Output = ()>) {
    let mut stop = pin!(stop);
    let (running, stopped) = watch::channel(());
    let mut connections = JoinSet::new();
    // Further connections wait in the listen queue.
    let most = limit(guard.broker.config().security.max_http_server_connections);
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(_) = connections.join_next() => {}
            accepted = entrances.accept(), if connections.len() < most => match accepted {
                Ok(arrival) if arrival.descriptor_use() > MOST_DESCRIPTOR_USE => {
                    tracing::warn!("refusing {}: file descriptors are running out", arrival.address);
                }
                Ok(arrival) => {
                    connections.spawn(welcome(arrival, guard.clone(), stopped.clone()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept an HTTP connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop((entrances, running));
    let _ = timeout(DRAIN_TIME, connections.join_all()).await;
}

async fn welcome(arrival: Arrival, guard: Arc<Guard>, mut stopped: watch::Receiver<()>) {
    let opened = tokio::select! {
        opened = arrival.open() => opened,
        _ = stopped.changed() => None,
    };
    match opened {
        Some((Stream::Plain(socket), origin)) => converse(socket, origin, guard, stopped).await,
        Some((Stream::Tls(socket), origin)) => converse(socket, origin, guard, stopped).await,
        Some((Stream::Within(_), _)) | None => {}
    }
}

async fn converse(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    origin: Origin,
    guard: Arc<Guard>,
    mut stopped: watch::Receiver<()>,
) {
    let origin = Arc::new(origin);
    let service = service_fn(|request: Request<Incoming>| {
        let (guard, origin) = (guard.clone(), origin.clone());
        async move { Ok::<_, Infallible>(guard.serve(request.map(Body::new), origin).await) }
    });
    let head_bytes = guard.broker.config().security.http_max_request_header_size as usize;
    let socket = Timed::new(socket, guard.limits.body.time);
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(guard.limits.body.time)
        .max_header_size(head_bytes)
        .max_buf_size(head_bytes.max(BUFFER_BYTES))
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();
    let mut connection = pin!(connection);
    let outcome = tokio::select! {
        outcome = connection.as_mut() => outcome,
        _ = stopped.changed() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}
