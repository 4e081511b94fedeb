//! What every request passes before its body is read: who the caller is, whether it may use the
//! route, and that it is no web page that changes the broker through its visitor's browser.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::Request,
    http::{
        HeaderMap, StatusCode, Uri,
        header::{AUTHORIZATION, HOST, ORIGIN},
        request::Parts,
        uri::Authority,
    },
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    error::Refusal,
    legacy::{self, Legacy},
    permission::{self, Need},
    table::Routes,
};
use crate::{
    auth::{Authenticator, Caller, Origin, Rejection},
    broker::Broker,
    config::Config,
};

pub struct Guard {
    pub routes: Routes,
    pub broker: Broker,
    pub authenticator: Arc<Authenticator>,
}

impl Guard {
    pub async fn serve(&self, request: Request, origin: Arc<Origin>) -> Response {
        self.pass(request, origin).await.into_response()
    }

    async fn pass(&self, request: Request, origin: Arc<Origin>) -> Result<Response, Refusal> {
        let (broker, config) = (&self.broker, self.broker.config());
        let (mut parts, body) = request.into_parts();
        if !parts.method.is_safe() {
            check_origin(&parts.headers, &config)?;
        }
        normalize_path(&mut parts)?;
        let route = self.routes.find(&parts.method, parts.uri.path());
        let need = match route.as_ref().map_or(Need::SuperUser, |it| it.need) {
            Need::Scrape if !config.security.authenticate_metrics_endpoint => Need::Nothing,
            need => need,
        };
        if let Ok(route) = route {
            parts.extensions.insert(route.pattern.clone());
        }
        if need != Need::Nothing && self.authenticator.is_enabled() {
            let now_ms = broker.clock().now_ms();
            let caller = identify(&self.authenticator, &parts.headers, &origin, now_ms);
            let caller = caller.map_err(|why| {
                tracing::warn!("refusing a request from {}: {why}", origin.address);
                Refusal::new(StatusCode::UNAUTHORIZED, why.to_string())
            })?;
            permission::check(broker, &caller, need, &mut parts).await?;
            parts.extensions.insert(caller);
        } else {
            parts.extensions.insert(Caller::default());
        }
        parts.extensions.insert(origin);
        Ok((route?.action)(Request::from_parts(parts, body), broker.clone()).await)
    }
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

/// A header counts before a certificate, which may be there only to get through the handshake.
fn identify(
    authenticator: &Authenticator,
    headers: &HeaderMap,
    origin: &Origin,
    now_ms: u64,
) -> Result<Caller, Rejection> {
    if headers.contains_key("x-original-principal") {
        return Err(Rejection::FORWARDED);
    }
    let header = headers.get(AUTHORIZATION).map(|it| it.as_bytes());
    let header = String::from_utf8_lossy(header.unwrap_or_default());
    let (scheme, text) = header.split_once(' ').unwrap_or((&header, ""));
    let offers = |name, method| {
        scheme.eq_ignore_ascii_case(name) && authenticator.provider(method).is_some()
    };
    let (method, data) = if offers("Bearer", "token") {
        ("token", text.into())
    } else if offers("Basic", "basic") {
        ("basic", STANDARD.decode(text.trim()).unwrap_or_default())
    } else if origin.has_certificate() {
        ("tls", Vec::new())
    } else {
        ("none", Vec::new())
    };
    authenticator.authenticate(method, &data, origin, now_ms)
}

/// A GET route that changes something must call this itself.
pub fn check_origin(headers: &HeaderMap, config: &Config) -> Result<(), Refusal> {
    let site = headers.get("sec-fetch-site");
    let same_site = site.is_none_or(|site| site == "same-origin" || site == "none");
    let same_origin = headers.get(ORIGIN).is_none_or(|origin| {
        let origin = origin.to_str().ok().and_then(|url| url.split_once("://"));
        origin.is_some_and(|(_, authority)| {
            headers.get(HOST).is_some_and(|host| host == authority) && is_ours(authority, config)
        })
    });
    if same_site && same_origin {
        return Ok(());
    }
    let reason = "a web page from another origin may not change this broker";
    Err(Refusal::new(StatusCode::FORBIDDEN, reason))
}

/// Anyone can point a name of their own at this machine, so agreeing with `Host` is not enough.
fn is_ours(authority: &str, config: &Config) -> bool {
    authority.parse().is_ok_and(|authority: Authority| {
        let host = authority.host().trim_matches(['[', ']']);
        let advertised = config.network.advertised_address.as_deref();
        host.parse::<IpAddr>().is_ok()
            || host.eq_ignore_ascii_case("localhost")
            || advertised.is_some_and(|name| name.eq_ignore_ascii_case(host))
    })
}
