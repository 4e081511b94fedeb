//! Carries a request to another broker for a caller that cannot follow a redirect there, such as a
//! web page. The broker that it came to has checked its permission.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    http::{HeaderValue, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::{
    ROUTES,
    error::Refusal,
    legacy::Legacy,
    limits::{Limits, read_body},
    permission::Need,
    table::Route,
};
use crate::{
    auth::{Caller, Origin},
    broker::{Broker, BrokerError, peers::calls},
    cluster::Member,
};

/// `owner`, or for a metrics page a broker's id.
pub const HEADER: &str = "x-geminga-relay";
const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_HOPS: usize = 4;

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Elsewhere(Box<Member>),
    Given {
        status: u16,
        kind: Option<String>,
        body: String,
    },
}

/// A request, and who has sent it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Parcel {
    method: String,
    target: String,
    is_legacy: bool,
    roles: Vec<String>,
    origin: Option<(SocketAddr, Option<String>)>,
    body: String,
}

calls! {
    Relayed "relayed-request" { parcel: Parcel } -> Answer = |broker| answer(broker, parcel).await;
}

async fn answer(broker: &Broker, parcel: Parcel) -> Result<Answer, BrokerError> {
    let invalid = |why: &dyn ToString| BrokerError::Invalid(why.to_string());
    let body = Body::from(STANDARD.decode(parcel.body).map_err(|it| invalid(&it))?);
    let request = Request::builder()
        .method(&*parcel.method)
        .uri(parcel.target)
        .body(body);
    let mut request = request.map_err(|it| invalid(&it))?;
    let extensions = request.extensions_mut();
    extensions.insert(Caller::vouched(&parcel.roles));
    extensions.insert(Limits::new(&broker.config()).body);
    if let Some((address, listener)) = parcel.origin {
        extensions.insert(Arc::new(Origin::relayed(address, listener.map(Into::into))));
    }
    if parcel.is_legacy {
        extensions.insert(Legacy);
    }
    let (mut head, body) = run(broker, request).await.into_response().into_parts();
    if let Some(owner) = head.extensions.remove() {
        return Ok(Answer::Elsewhere(owner));
    }
    let body = to_bytes(body, MAX_REPLY_BYTES).await;
    let body =
        body.map_err(|_| invalid(&"the answer is too large to be relayed: ask that broker"))?;
    let kind = head
        .headers
        .get(CONTENT_TYPE)
        .and_then(|it| it.to_str().ok());
    Ok(Answer::Given {
        status: head.status.as_u16(),
        kind: kind.map(Into::into),
        body: STANDARD.encode(body),
    })
}

async fn run(broker: &Broker, mut request: Request) -> Result<Response, Refusal> {
    let route = ROUTES.find(request.method(), request.uri().path())?;
    request.extensions_mut().insert(route.pattern.clone());
    Ok(route.handler()?(request, broker.clone()).await)
}

pub async fn serve(
    broker: &Broker,
    route: &Route,
    to: &HeaderValue,
    request: Request,
) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let body = read_body(Request::from_parts(parts.clone(), body), MAX_REQUEST_BYTES).await?;
    let roles = parts
        .extensions
        .get::<Caller>()
        .into_iter()
        .flat_map(Caller::roles);
    let origin = parts.extensions.get::<Arc<Origin>>();
    let parcel = Parcel {
        origin: origin.map(|it| (it.address, it.listener.as_deref().map(Into::into))),
        method: parts.method.to_string(),
        target: parts.uri.to_string(),
        is_legacy: parts.extensions.get::<Legacy>().is_some(),
        roles: roles.map(Into::into).collect(),
        body: STANDARD.encode(&body),
    };
    let mut there = if to == "owner" {
        let request = Request::from_parts(parts, body.into());
        let mut response = route.handler()?(request, broker.clone()).await;
        match response.extensions_mut().remove::<Box<Member>>() {
            Some(owner) => *owner,
            None => return Ok(response),
        }
    } else if route.need == Need::Scrape {
        let found = broker.members().into_iter().find(|it| *to == it.id);
        found.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "no broker has that id"))?
    } else {
        return Err(Refusal::bad_request(
            "X-Geminga-Relay may name a broker only for /metrics",
        ));
    };
    for _ in 0..MAX_HOPS {
        match broker
            .ask(
                &there,
                Relayed {
                    parcel: parcel.clone(),
                },
            )
            .await?
        {
            Answer::Elsewhere(owner) => there = *owner,
            Answer::Given { status, kind, body } => {
                let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
                let kind = kind.map(|it| [(CONTENT_TYPE, it)]);
                return Ok(
                    (status, kind, STANDARD.decode(body).unwrap_or_default()).into_response()
                );
            }
        }
    }
    Err(BrokerError::Unavailable("the topic is moving between brokers".into()).into())
}
