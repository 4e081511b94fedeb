//! A broker as the others know it.

use serde::{Deserialize, Serialize};

/// A URL is empty if its scheme is not served.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    /// `host:port` of its admin API.
    pub id: String,
    pub broker_url: String,
    pub broker_url_tls: String,
    pub http_url: String,
    pub http_url_tls: String,
}
