//! Names, options and bodies of requests. Whatever is wrong with one is refused with its reason.
//!
//! A route spells its names `{cluster}`, `{tenant}`, `{namespace}`, `{topic}` and `{subscription}`.
//! A topic is persistent unless the route says otherwise, by `{domain}` or in so many words.

use std::str::FromStr;

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Query, Request},
    http::request::Parts,
};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

pub use super::limits::read_body;
use super::{error::Refusal, table::Pattern};
use crate::names::{Domain, NamespaceName, SubscriptionName, TopicName, TxnId, form_decode};

const MAX_BODY_BYTES: usize = 256 * 1024;

/// The path segment at `{name}` as it was sent. axum's own extractors decode it, which loses the
/// difference between `+` and `%2B`.
fn segment<'a>(parts: &'a Parts, name: &str) -> Option<&'a str> {
    let Pattern(route) = parts.extensions.get()?;
    let mut segments = route.split('/').zip(parts.uri.path().split('/'));
    let found = segments.find(|(slot, _)| *slot == name);
    found.map(|(_, sent)| sent)
}

fn raw<'a>(parts: &'a Parts, name: &str) -> &'a str {
    segment(parts, name).expect("the route has this name")
}

fn domain(parts: &Parts) -> Domain {
    let sent = segment(parts, "{domain}").or_else(|| segment(parts, "non-persistent"));
    sent.and_then(Domain::parse).unwrap_or(Domain::Persistent)
}

fn not_utf8(raw: &str) -> Refusal {
    Refusal::bad_request(format!("the escapes in {raw} do not spell UTF-8"))
}

fn decoded(parts: &Parts, name: &str) -> Result<String, Refusal> {
    let raw = raw(parts, name);
    form_decode(raw).ok_or_else(|| not_utf8(raw))
}

fn namespace(parts: &Parts) -> Result<NamespaceName, Refusal> {
    let tenant = decoded(parts, "{tenant}")?;
    let namespace = decoded(parts, "{namespace}")?;
    Ok(NamespaceName::new(&tenant, &namespace)?)
}

/// Java and Go encode a subscription name twice and curl users once, so it is decoded twice, with
/// a stray `%` standing for itself. Java's space arrives as `%2B`, and Go's plus as a bare `+`.
fn decode_subscription(raw: &str) -> Option<String> {
    let raw = raw.replace('+', "%252B");
    let once = percent_decode_str(&raw).decode_utf8().ok()?;
    form_decode(&once).or_else(|| Some(once.into_owned()))
}

macro_rules! from_path {
    ($($extractor:ident($type:ty) = |$parts:ident| $value:expr;)*) => {$(
        pub struct $extractor(pub $type);

        impl<S: Sync> FromRequestParts<S> for $extractor {
            type Rejection = Refusal;

            async fn from_request_parts($parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
                Ok(Self($value))
            }
        }
    )*};
}

from_path! {
    ClusterPath(String) = |parts| decoded(parts, "{cluster}")?;
    TenantPath(String) = |parts| decoded(parts, "{tenant}")?;
    NamespacePath(NamespaceName) = |parts| namespace(parts)?;
    DomainPath(Domain) = |parts| domain(parts);
    TopicPath(TopicName) = |parts| {
        TopicName::in_domain(domain(parts), namespace(parts)?, &decoded(parts, "{topic}")?)?
    };
    SubscriptionPath(SubscriptionName) = |parts| {
        let raw = raw(parts, "{subscription}");
        SubscriptionName::parse(&decode_subscription(raw).ok_or_else(|| not_utf8(raw))?)?
    };
}

/// The other names in a path, each asked for as the route spells it: `{bundle}`.
pub struct Segments(Parts);

impl Segments {
    pub fn has(&self, name: &str) -> bool {
        segment(&self.0, name).is_some()
    }

    /// Unlike in a topic's name, a `+` stands for itself.
    pub fn text(&self, name: &str) -> Result<String, Refusal> {
        let raw = raw(&self.0, name);
        let text = percent_decode_str(raw).decode_utf8();
        Ok(text.map_err(|_| not_utf8(raw))?.into_owned())
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<T, Refusal> {
        let wrong = |_| Refusal::bad_request(format!("{name} in the path must be a whole number"));
        raw(&self.0, name).parse().map_err(wrong)
    }

    pub fn transaction(&self) -> Result<TxnId, Refusal> {
        Ok(TxnId {
            coordinator: self.number("{most}")?,
            number: self.number("{least}")?,
        })
    }
}

impl<S: Sync> FromRequestParts<S> for Segments {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Ok(Self(parts.clone()))
    }
}

/// The query string. Options that a route does not ask for are ignored, as in Pulsar.
pub struct Options(Vec<(String, String)>);

impl Options {
    pub fn into_pairs(self) -> Vec<(String, String)> {
        self.0
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        let found = self.0.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| &**value).filter(|it| !it.is_empty())
    }

    pub fn flag_or(&self, name: &str, default: bool) -> Result<bool, Refusal> {
        self.text(name).map_or(Ok(default), |text| {
            let wrong = |_| Refusal::bad_request(format!("{name} must be true or false"));
            text.to_ascii_lowercase().parse().map_err(wrong)
        })
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let wrong = |_| Refusal::bad_request(format!("{name} must be a whole number"));
        self.text(name).map(str::parse).transpose().map_err(wrong)
    }

    pub fn flag(&self, name: &str) -> Result<bool, Refusal> {
        self.flag_or(name, false)
    }
}

impl<S: Sync> FromRequestParts<S> for Options {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let pairs = Query::try_from_uri(&parts.uri);
        let Query(pairs) = pairs.map_err(|error| Refusal::bad_request(error.body_text()))?;
        Ok(Self(pairs))
    }
}

/// A body as it was sent.
pub struct RawBody(pub Bytes);

impl<S: Sync> FromRequest<S> for RawBody {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        read_body(request, MAX_BODY_BYTES).await.map(Self)
    }
}

/// A JSON body, whatever its content type says. `None` if it is empty, `null` or `""`, which is
/// how Java and Go send nothing.
pub struct Body<T>(pub Option<T>);

impl<T> Body<T> {
    pub fn required(self, what: &str) -> Result<T, Refusal> {
        let missing = || Refusal::bad_request(format!("the request needs {what} as its JSON body"));
        self.0.ok_or_else(missing)
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let RawBody(bytes) = RawBody::from_request(request, state).await?;
        if matches!(bytes.trim_ascii(), b"" | b"\"\"") {
            return Ok(Self(None));
        }
        serde_json::from_slice(&bytes).map(Self).map_err(|error| {
            Refusal::bad_request(format!(
                "the body is not the JSON that is expected: {error}"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subscription_names_decode_as_each_client_means_them() {
        for (client, sent, name) in [
            ("Java", "a%252Fb%2Bc%252Bd%2525", "a/b c+d%"),
            ("Go", "a%252Fb%2520c+d%2525", "a/b c+d%"),
            ("curl", "a%2Fb%20c+d%25", "a/b c+d%"),
            ("curl", "%25ff", "%ff"),
        ] {
            assert_eq!(decode_subscription(sent).unwrap(), name, "{client}");
        }
        assert_eq!(decode_subscription("%ff"), None);
    }
}
