//! The nodes in which a broker names itself: as a member, as the leader, as a bundle's owner. Each
//! has the keys that Pulsar's tools read, and ours under `geminga`.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Member;

const FORMAT: u32 = 1;

#[derive(Deserialize)]
pub struct Notice {
    format: u32,
    pub broker: Member,
    /// The bundle is being handed over.
    #[serde(default, rename = "isClosing")]
    pub is_closing: bool,
}

fn encode(mut theirs: Value, broker: &Member, is_closing: bool) -> Bytes {
    theirs
        .as_object_mut()
        .into_iter()
        .for_each(|it| it.retain(|_, value| *value != ""));
    theirs["geminga"] = json!({ "format": FORMAT, "broker": broker, "isClosing": is_closing });
    theirs.to_string().into()
}

impl Notice {
    /// `None` for a node of Pulsar's, or of a later format.
    pub fn parse(data: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Node {
            geminga: Notice,
        }
        let node: Node = serde_json::from_slice(data).ok()?;
        Some(node.geminga).filter(|it| it.format == FORMAT)
    }

    pub fn of_member(own: &Member) -> Bytes {
        let theirs = json!({
            "loadReportType": "LocalBrokerData",
            "webServiceUrl": own.urls.http_url,
            "webServiceUrlTls": own.urls.http_url_tls,
            "pulsarServiceUrl": own.urls.broker_url,
            "pulsarServiceUrlTls": own.urls.broker_url_tls,
        });
        encode(theirs, own, false)
    }

    pub fn of_leader(own: &Member) -> Bytes {
        encode(
            json!({ "brokerId": own.id, "serviceUrl": own.urls.web(false) }),
            own,
            false,
        )
    }

    pub fn of_owner(own: &Member, is_closing: bool) -> Bytes {
        let theirs = json!({
            "nativeUrl": own.urls.broker_url,
            "nativeUrlTls": own.urls.broker_url_tls,
            "httpUrl": own.urls.http_url,
            "httpUrlTls": own.urls.http_url_tls,
            "disabled": is_closing,
        });
        encode(theirs, own, is_closing)
    }
}
