//! What every request passes before its body is read: that no web page has caused it, who the
//! caller is, and whether it may use the route.

use std::sync::Arc;

use axum::{
    body::HttpBody,
    extract::{FromRequestParts, Request},
    http::{
        HeaderMap, StatusCode, Uri,
        header::{AUTHORIZATION, LOCATION},
        request::Parts,
    },
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    Doors, ROUTES, browser,
    error::Refusal,
    extract::Options,
    legacy::{self, Legacy},
    limits::Limits,
    permission::{self, Need},
    relay,
};
use crate::{
    auth::{Authenticator, Caller, Origin, Rejection},
    broker::Broker,
    cluster::{Member, transport::PEERS_PATH},
};

pub struct Guard {
    pub broker: Broker,
    pub authenticator: Arc<Authenticator>,
    pub limits: Limits,
    pub doors: Arc<Doors>,
}

impl Guard {
    pub async fn serve(&self, request: Request, origin: Arc<Origin>) -> Response {
        let (target, is_tls) = (request.uri().path_and_query().cloned(), origin.is_tls);
        let mut response = self.pass(request, origin).await.into_response();
        if let Some((owner, target)) = response
            .extensions_mut()
            .remove::<Box<Member>>()
            .zip(target)
            && let Ok(location) = format!("{}{target}", owner.urls.web(is_tls)).try_into()
        {
            response.headers_mut().insert(LOCATION, location);
        }
        response
    }

    async fn pass(&self, request: Request, origin: Arc<Origin>) -> Result<Response, Refusal> {
        let (broker, config) = (&self.broker, self.broker.config());
        let (mut parts, body) = request.into_parts();
        let is_socket = parts.uri.path().starts_with("/ws/");
        // A browser can set no header on a socket. A page that has a token acts for no visitor.
        let has_token =
            is_socket && self.authenticator.takes("token") && take_token(&mut parts).await?;
        if !(has_token || is_socket && browser::is_listed(&parts.headers, &config)) {
            // A link from elsewhere may lead to the console, whose page changes nothing by itself.
            if parts.uri.path() != "/" {
                browser::check_origin(&parts.headers, &config)?;
            }
        }
        if origin.is_private {
            browser::check_host(&parts.headers, &config)?;
        }
        // A request that holds a turn may be waiting for a call from another broker.
        let is_from_peer = broker.is_clustered() && parts.uri.path().starts_with(PEERS_PATH);
        if !is_from_peer {
            self.limits.check_rate()?;
        }
        normalize_path(&mut parts)?;
        let route = ROUTES.find(&parts.method, parts.uri.path());
        let need = match route.as_ref().map_or(Need::SuperUser, |it| it.need) {
            Need::Scrape if !config.security.authenticate_metrics_endpoint => Need::Nothing,
            need => need,
        };
        if let Ok(route) = route {
            parts.extensions.insert(route.pattern.clone());
        }
        let mut caller = Caller::default();
        if need != Need::Nothing && self.authenticator.is_enabled() {
            caller = self
                .identify(&parts.headers, &origin)
                .await
                .map_err(|why| {
                    tracing::warn!("refusing a request from {}: {why}", origin.address);
                    Refusal::new(StatusCode::UNAUTHORIZED, why.to_string())
                })?;
            permission::check(broker, &caller, need, &mut parts).await?;
        }
        let route = route?;
        let handle = route.handler()?;
        parts.extensions.insert(self.doors.clone());
        if is_from_peer {
            parts.extensions.insert(self.limits.body.for_peers());
            return Ok(handle(Request::from_parts(parts, body), broker.clone()).await);
        }
        let may_change =
            !parts.method.is_safe() && ![Need::Produce, Need::EachTopic].contains(&need);
        let _turn = self.limits.admit(body.size_hint().lower()).await?;
        parts.extensions.insert(caller);
        parts.extensions.insert(origin);
        parts.extensions.insert(self.limits.body);
        let relay_to = parts.headers.get(relay::HEADER).cloned();
        let request = Request::from_parts(parts, body);
        let response = match relay_to.filter(|_| broker.is_clustered()) {
            Some(to) => relay::serve(broker, route, &to, request).await?,
            None => handle(request, broker.clone()).await,
        };
        // So that a change holds on every broker once its caller hears of it.
        if may_change && response.status().is_success() {
            broker.catch_up_others().await;
        }
        Ok(response)
    }

    /// A header counts before a certificate, which may be there only to get through the handshake.
    async fn identify(&self, headers: &HeaderMap, origin: &Origin) -> Result<Caller, Rejection> {
        let authenticator = &self.authenticator;
        let text =
            |name| String::from_utf8_lossy(headers.get(name).map_or(&[], |it| it.as_bytes()));
        let header = text("authorization");
        let (scheme, given) = header.split_once(' ').unwrap_or((&header, ""));
        let offers =
            |name, method| scheme.eq_ignore_ascii_case(name) && authenticator.takes(method);
        let (method, data) = if offers("Bearer", "token") {
            ("token", given.into())
        } else if offers("Basic", "basic") {
            ("basic", STANDARD.decode(given.trim()).unwrap_or_default())
        } else if origin.has_certificate() {
            ("tls", Vec::new())
        } else {
            ("none", Vec::new())
        };
        let now_ms = self.broker.clock().now_ms();
        let own = (authenticator.authenticate(method, &data, origin, now_ms)).await?;
        // A proxy may pass on its client's own credentials, and still names it.
        let original = text("x-original-principal");
        let original = Some(&*original).filter(|it| !it.is_empty() && Some(*it) != own.role());
        authenticator.forward(own, original.map(Caller::named).transpose()?)
    }
}

/// Moves `?token=` to where credentials are looked for.
async fn take_token(parts: &mut Parts) -> Result<bool, Refusal> {
    let options = Options::from_request_parts(parts, &()).await?;
    let token = options
        .text("token")
        .map(|it| it.trim_start_matches("Bearer "));
    let header = token.and_then(|it| format!("Bearer {it}").try_into().ok());
    Ok(header
        .map(|it| parts.headers.insert(AUTHORIZATION, it))
        .is_some())
}

/// Pulsar takes every path with or without a slash at its end.
fn normalize_path(parts: &mut Parts) -> Result<(), Refusal> {
    let path = parts.uri.path();
    let path = (path.strip_suffix('/').filter(|it| !it.is_empty())).unwrap_or(path);
    let current = legacy::current_path(path);
    if current.is_some() {
        parts.extensions.insert(Legacy);
    }
    let mut target = current.unwrap_or_else(|| path.to_owned());
    target.extend(parts.uri.query().into_iter().flat_map(|query| ["?", query]));
    let too_long = |error| Refusal::bad_request(format!("the path cannot be used: {error}"));
    parts.uri = Uri::try_from(target).map_err(too_long)?;
    Ok(())
}
