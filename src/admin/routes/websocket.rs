//! Upgrading a request to a WebSocket, or to another broker's line for one.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{FromRequestParts, State},
    http::{HeaderMap, HeaderName, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::OwnedSemaphorePermit;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::{
    admin::{
        Doors,
        error::Refusal,
        extract::{Options, SubscriptionPath, TopicPath},
        permission::Need,
        table::Routes,
    },
    auth::{Caller, Origin},
    broker::Broker,
    cluster::transport::GUEST_HEADER,
    websocket::{Consumer, Failure, Guest, Producer, Query, Route, Session, converse},
};

pub fn add(routes: &mut Routes) {
    let path = |role| format!("/ws/v2/{role}/{{domain}}/{{tenant}}/{{namespace}}/{{topic}}");
    routes.at(path("producer")).get(Need::Produce, produce);
    routes
        .at(path("consumer") + "/{subscription}")
        .get(Need::Consume, consume);
    routes.at(path("reader")).get(Need::Inspect, read);
}

impl From<Failure> for Refusal {
    fn from(Failure { status, reason }: Failure) -> Self {
        Self::new(
            StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            reason,
        )
    }
}

fn extension<T: Clone + Send + Sync + 'static>(parts: &Parts) -> T {
    parts.extensions.get().cloned().expect("the guard adds it")
}

/// How the caller reaches topics through the side door.
pub struct Way(pub Arc<Route>);

impl FromRequestParts<Broker> for Way {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, broker: &Broker) -> Result<Self, Refusal> {
        Ok(Self(Arc::new(Route {
            broker: broker.clone(),
            side_door: extension::<Arc<Doors>>(parts).side_door.clone(),
            caller: extension(parts),
            address: extension::<Arc<Origin>>(parts).address,
        })))
    }
}

struct Handshake {
    route: Arc<Route>,
    doors: Arc<Doors>,
    query: Query,
    accept: String,
    upgrade: OnUpgrade,
    place: OwnedSemaphorePermit,
}

impl FromRequestParts<Broker> for Handshake {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, broker: &Broker) -> Result<Self, Refusal> {
        let (doors, config) = (extension::<Arc<Doors>>(parts), broker.config());
        if !config.doors.web_socket_enabled {
            return Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "webSocketServiceEnabled is false",
            ));
        }
        let is = |name: HeaderName, wanted: &str| {
            parts
                .headers
                .get(name)
                .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(wanted.as_bytes()))
        };
        let is_wanted = is(header::UPGRADE, "websocket") && is(header::SEC_WEBSOCKET_VERSION, "13");
        let key = parts
            .headers
            .get(header::SEC_WEBSOCKET_KEY)
            .filter(|_| is_wanted);
        let accept = key.map(|it| derive_accept_key(it.as_bytes()));
        let Some((accept, upgrade)) = accept.zip(parts.extensions.remove()) else {
            return Err(Refusal::bad_request(
                "this path is for a WebSocket of version 13",
            ));
        };
        let place = doors.sockets.clone().try_acquire_owned().map_err(|_| {
            let reason = format!(
                "webSocketMaxConnections is {}",
                config.doors.web_socket_connections
            );
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason)
        })?;
        Ok(Self {
            route: Way::from_request_parts(parts, broker).await?.0,
            query: Query(
                Options::from_request_parts(parts, broker)
                    .await?
                    .into_pairs(),
            ),
            doors,
            accept,
            upgrade,
            place,
        })
    }
}

impl Handshake {
    fn accept(self, session: impl Session) -> Response {
        let Self {
            route,
            doors,
            accept,
            upgrade,
            place,
            ..
        } = self;
        tokio::spawn(async move {
            if let Ok(socket) = upgrade.await {
                converse(TokioIo::new(socket), session, &route, doors.closing()).await;
            }
            drop(place);
        });
        switch("websocket", [(header::SEC_WEBSOCKET_ACCEPT, accept)])
    }
}

fn switch<const N: usize>(protocol: &'static str, more: [(HeaderName, String); N]) -> Response {
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, protocol)];
    (StatusCode::SWITCHING_PROTOCOLS, headers, more).into_response()
}

async fn produce(TopicPath(topic): TopicPath, own: Handshake) -> Result<Response, Refusal> {
    let session = Producer::open(own.route.clone(), topic, &own.query).await?;
    Ok(own.accept(session))
}

async fn consume(
    TopicPath(topic): TopicPath,
    SubscriptionPath(name): SubscriptionPath,
    own: Handshake,
) -> Result<Response, Refusal> {
    let session = Consumer::subscribe(own.route.clone(), topic, name, &own.query).await?;
    Ok(own.accept(session))
}

async fn read(TopicPath(topic): TopicPath, own: Handshake) -> Result<Response, Refusal> {
    let session = Consumer::read(own.route.clone(), topic, &own.query).await?;
    Ok(own.accept(session))
}

pub async fn line(
    State(broker): State<Broker>,
    Extension(doors): Extension<Arc<Doors>>,
    upgrade: Option<Extension<OnUpgrade>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let guest = headers
        .get(GUEST_HEADER)
        .and_then(|it| Guest::from_header(it.as_bytes()));
    let Some((guest, Extension(upgrade))) = guest.zip(upgrade).filter(|_| broker.is_clustered())
    else {
        return Err(Refusal::bad_request(
            "this path is for the other brokers of a cluster",
        ));
    };
    tokio::spawn(async move {
        let mut near = TokioIo::new(upgrade.await.map_err(std::io::Error::other)?);
        let mut far = doors
            .side_door
            .enter(guest.address, Caller::vouched(&guest.roles))
            .await?;
        tokio::io::copy_bidirectional(&mut near, &mut far).await
    });
    Ok(switch("pulsar", []))
}
