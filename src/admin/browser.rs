//! Keeps web pages from using the broker through their visitor's browser. Every method is treated
//! alike, since some of Pulsar's GET routes change things.
//!
//! A page of another origin is known by `Origin` or `Sec-Fetch-Site`, which it cannot set. A page
//! whose own name has been pointed at this machine is known by `Host`.

use std::net::IpAddr;

use axum::http::{
    HeaderMap, StatusCode,
    header::{HOST, ORIGIN, USER_AGENT},
    uri::Authority,
};

use super::error::Refusal;
use crate::config::Config;

#[derive(PartialEq)]
enum Name {
    /// Loopback, to which browsers always send `Sec-Fetch-Site`, or one that the operator has listed.
    Trusted,
    /// Another address, or a name that the broker advertises.
    Own,
    Foreign,
}

fn classify(authority: &str, config: &Config) -> Name {
    let Ok(authority) = authority.parse::<Authority>() else {
        return Name::Foreign;
    };
    let host = authority.host().trim_matches(['[', ']']);
    let (address, network) = (host.parse::<IpAddr>().ok(), &config.network);
    let is_host = |name: &String| name.eq_ignore_ascii_case(host);
    let listeners = network.advertised_listeners.iter().map(|it| &it.host.0);
    if host.eq_ignore_ascii_case("localhost")
        || address.is_some_and(|it| it.is_loopback())
        || config
            .security
            .web_service_allowed_hosts
            .iter()
            .any(is_host)
    {
        Name::Trusted
    } else if address.is_some() || listeners.chain(&network.advertised_address).any(is_host) {
        Name::Own
    } else {
        Name::Foreign
    }
}

/// A value that is not text counts as there, and as matching nothing.
fn header(headers: &HeaderMap, name: impl axum::http::header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|it| it.to_str().unwrap_or("?"))
}

pub fn check_origin(headers: &HeaderMap, config: &Config) -> Result<(), Refusal> {
    let site = header(headers, "sec-fetch-site");
    let is_own_page = header(headers, ORIGIN).is_none_or(|origin| {
        let page = origin.split_once("://").map_or("", |(_, page)| page);
        if Some(page) == header(headers, HOST) {
            return classify(page, config) != Name::Foreign;
        }
        // A dashboard's server passes on the requests of its own pages. No other page can have
        // these headers sent.
        let mut forwarded = header(headers, "x-forwarded-host")
            .into_iter()
            .flat_map(|it| it.split(','));
        site == Some("same-origin") || forwarded.any(|host| host.trim() == page)
    });
    if is_own_page && matches!(site, None | Some("same-origin" | "none")) {
        return Ok(());
    }
    let reason = "a web page from another origin may not use this broker";
    Err(Refusal::new(StatusCode::FORBIDDEN, reason))
}

/// Whether the page may open WebSockets.
pub fn is_listed(headers: &HeaderMap, config: &Config) -> bool {
    let is_it = |it: &String| {
        it == "*" || header(headers, ORIGIN).is_some_and(|origin| origin.eq_ignore_ascii_case(it))
    };
    config.doors.web_socket_origins.iter().any(is_it)
}

/// For a plain port on loopback. On others, clients use names that the broker cannot know.
pub fn check_host(headers: &HeaderMap, config: &Config) -> Result<(), Refusal> {
    let is_browser = header(headers, USER_AGENT).is_some_and(|it| it.starts_with("Mozilla/"));
    match header(headers, HOST).map(|host| classify(host, config)) {
        None | Some(Name::Trusted) => Ok(()),
        // Under such a name, a browser's GET does not say which page has caused it.
        Some(Name::Own) if !is_browser => Ok(()),
        _ => Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "this broker listens on loopback: call it localhost, or add the name to \
             webServiceAllowedHosts",
        )),
    }
}
