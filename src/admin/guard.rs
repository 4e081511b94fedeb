//! Keeps web pages from changing the broker through their visitor's browser. Other clients send
//! none of the headers that this looks at.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{
        HeaderMap, StatusCode,
        header::{HOST, ORIGIN},
        uri::Authority,
    },
    middleware::Next,
    response::Response,
};

use super::error::Refusal;
use crate::{broker::Broker, config::Config};

pub async fn check(
    State(broker): State<Broker>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !request.method().is_safe() {
        check_origin(request.headers(), broker.config())?;
    }
    Ok(next.run(request).await)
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
        let advertised = config.advertised_address.as_deref();
        host.parse::<IpAddr>().is_ok()
            || host.eq_ignore_ascii_case("localhost")
            || advertised.is_some_and(|name| name.eq_ignore_ascii_case(host))
    })
}
