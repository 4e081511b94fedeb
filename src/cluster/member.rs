//! A broker as the others know it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A URL is empty if its scheme is not served.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Urls {
    pub broker_url: String,
    pub broker_url_tls: String,
    pub http_url: String,
    pub http_url_tls: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    /// `host:port` of its admin API.
    pub id: String,
    pub urls: Urls,
    /// For the clients that name one.
    pub listeners: BTreeMap<String, Urls>,
    /// The name of its machine, where no other process can have had its ports meanwhile.
    pub machine: String,
    /// It is shutting down, and takes no bundles.
    pub is_leaving: bool,
}

impl Urls {
    /// Of the admin API: the one of the wanted kind, or else the other.
    pub fn web(&self, wants_tls: bool) -> &str {
        let is_tls = self.http_url.is_empty() || (wants_tls && !self.http_url_tls.is_empty());
        if is_tls {
            &self.http_url_tls
        } else {
            &self.http_url
        }
    }

    /// Of the binary protocol, the plain one if there is one.
    pub fn binary(&self) -> &str {
        if self.broker_url.is_empty() {
            &self.broker_url_tls
        } else {
            &self.broker_url
        }
    }
}

impl Member {
    pub fn host(&self) -> &str {
        self.id.rsplit_once(':').map_or("", |(host, _)| host)
    }

    /// By its id, or as older clients do, by either of its web URLs.
    pub fn is_named(&self, name: &str) -> bool {
        let bare = |url| str::split_once(url, "://").map_or(url, |(_, rest)| rest);
        [&self.urls.http_url, &self.urls.http_url_tls]
            .iter()
            .any(|it| !it.is_empty() && bare(it) == bare(name))
    }
}
