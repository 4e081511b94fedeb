//! The headers are those that browsers send.

use serde_json::json;

use crate::{
    client::http,
    support::{Broker, Setup},
};

const TOPICS: &str = "/admin/v2/persistent/public/default";
const BROWSER: &str = "User-Agent: Mozilla/5.0";

fn status(broker: &Broker, request: &str, headers: &str) -> u16 {
    http(broker.web, request, &headers.replace(" | ", "\r\n"), "").0
}

#[test]
fn a_page_from_another_origin_neither_changes_nor_reads_a_loopback_broker() {
    let broker = Setup::default()
        .set("allowAutoTopicCreationType", "partitioned")
        .set("advertisedAddress", "broker.example")
        .start();
    for headers in [
        "Host: localhost:1 | Origin: http://page.example",
        "Host: localhost:1 | Origin: http://localhost:2",
        "Host: localhost:1 | Origin: null",
        "Host: localhost:1 | Sec-Fetch-Site: cross-site",
        "Host: localhost:1 | Sec-Fetch-Site: same-site",
        "Host: localhost:1 | Origin: http://page.example | X-Forwarded-Host: dashboard.example",
        // The page's own name points at this machine.
        "Host: page.example:1",
        "Host: page.example:1 | Origin: http://page.example:1",
        "Host: page.example:1 | X-Forwarded-Host: localhost",
        "Host: localhost.page.example:1",
        // An image's request under these names says nothing of its page.
        "Host: 0.0.0.0:1",
        "Host: [::ffff:7f00:1]:1",
        "Host: broker.example:1",
    ] {
        for request in [
            format!("PUT {TOPICS}/t"),
            format!("OPTIONS {TOPICS}/t"),
            format!("GET {TOPICS}/t/partitions?checkAllowAutoCreation=true"),
            "POST /admin/v2/namespaces/public/default/clearBacklog".into(),
            "GET /admin/v2/brokers/backlog-quota-check".into(),
            "GET /admin/v2/tenants".into(),
            "GET /metrics".into(),
        ] {
            let headers = format!("{BROWSER} | {headers}");
            assert_eq!(
                status(&broker, &request, &headers),
                403,
                "{request} {headers}"
            );
        }
    }
    // Some browsers let a page choose its agent.
    assert_eq!(status(&broker, "GET /metrics", "Host: page.example:1"), 403);
    assert_eq!(broker.get(TOPICS).json(), json!([]));
}

#[test]
fn tools_dashboards_and_the_address_bar_get_through() {
    let broker = Setup::default()
        .set("advertisedAddress", "broker.example")
        .set("advertisedListeners", "inside:pulsar://inside.example:1")
        .set("webServiceAllowedHosts", "front.example")
        .start();
    let cases = [
        "Host: broker.example:1".into(),
        "Host: inside.example:1".into(),
        "Host: 0.0.0.0:1".into(),
        format!("{BROWSER} | Host: [::1]:1 | Sec-Fetch-Site: none"),
        format!("{BROWSER} | Host: localhost:1 | Origin: http://localhost:1"),
        format!("{BROWSER} | Host: Front.Example | Origin: https://Front.Example"),
        format!(
            "{BROWSER} | Host: localhost:1 | Origin: http://d.example:2 | X-Forwarded-Host: d.example:2"
        ),
        format!(
            "{BROWSER} | Host: localhost:1 | Origin: https://d.example | Sec-Fetch-Site: same-origin"
        ),
    ];
    for (number, headers) in cases.iter().enumerate() {
        let request = format!("PUT {TOPICS}/t{number}");
        assert_eq!(status(&broker, &request, headers), 204, "{headers}");
    }
}
