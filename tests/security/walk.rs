//! Every route and every command, tried by those who must not get through. The routes come from
//! `docs/admin-routes.md`, which a test in the crate keeps equal to the table, and the commands
//! from the protocol's own list.

use std::{collections::BTreeSet, fs, path::Path};

use serde_json::json;

use crate::{
    authorization::{as_root, furnish},
    client::{bearer, connect_as, frame_of, hello, http, produce, subscribe},
    keys::{secured, signed, token},
    support::{
        Broker, Connection, Producer, Subscribe,
        proto::{base_command::Type, *},
        wire,
    },
};

/// They need no credentials.
const OPEN: &[&str] = &[
    "GET /metrics",
    "GET /status.html",
    "GET /",
    "GET /console/{file}",
];
const FOR_ANY_ROLE: &[&str] = &[
    // It checks each topic that a query names.
    "POST /geminga/v1/sql",
    "GET /admin/v2/brokers/ready",
    "GET /admin/v2/brokers/version",
    "GET /admin/v2/clusters",
    "GET /admin/v3/transactions/coordinators",
];

/// As method and path.
fn routes() -> Vec<String> {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/admin-routes.md");
    let (page, mut routes) = (fs::read_to_string(page).unwrap(), Vec::new());
    for row in page.lines().filter_map(|line| line.strip_prefix("| `")) {
        let (path, rest) = row.split_once("` | ").unwrap();
        let methods = rest.split(" | ").next().unwrap().split(' ');
        routes.extend(methods.map(|method| format!("{method} {path}")));
    }
    assert!(routes.len() > 300, "the page was not understood");
    routes
}

/// Requests for a route: for what exists and what does not, in both domains and both versions.
fn requests(route: &str) -> BTreeSet<String> {
    let mut requests = BTreeSet::new();
    for (domain, tenant, namespace, topic) in [
        ("persistent", "a", "n", "t"),
        ("non-persistent", "a", "n", "absent"),
        ("persistent", "a", "absent", "absent"),
        ("persistent", "absent", "n", "t"),
    ] {
        let fill = |route: &str| {
            let segments = route.split('/').map(|segment| match segment {
                "{domain}" => domain,
                "{tenant}" => tenant,
                "{namespace}" => namespace,
                "{topic}" => topic,
                _ if segment.starts_with('{') => "x",
                _ => segment,
            });
            Vec::from_iter(segments).join("/")
        };
        let first_version = route
            .replace("/admin/v2/tenants", "/admin/properties")
            .replace("/admin/v2/", "/admin/")
            .replace("/lookup/v2/topic/", "/lookup/v2/destination/");
        if first_version != route {
            requests.insert(fill(
                &first_version.replace("{namespace}", "standalone/{namespace}"),
            ));
        }
        requests.insert(fill(route));
    }
    requests
}

fn bad_token() -> String {
    signed(
        &json!({"sub": "root"}),
        b"another secret of thirty-two bytes",
    )
}

fn walk_routes(broker: &Broker) {
    let (bad, foreign) = (bearer(&bad_token()), bearer(&token("stranger")));
    let (mut faults, mut unseen) = (
        Vec::new(),
        BTreeSet::from_iter([OPEN, FOR_ANY_ROLE].concat()),
    );
    for route in routes() {
        unseen.remove(&*route);
        let expected = match (OPEN.contains(&&*route), FOR_ANY_ROLE.contains(&&*route)) {
            (true, _) => [None; 3],
            (_, true) => [Some(401), Some(401), None],
            _ => [Some(401), Some(401), Some(403)],
        };
        for request in requests(&route) {
            let statuses =
                ["", &bad, &foreign].map(|it| http(broker.web, &request, it, "{not json").0);
            let refusals = statuses.map(|status| matches!(status, 0 | 401 | 403).then_some(status));
            if refusals != expected {
                faults.push(format!("{route}: {request} gets {statuses:?}"));
            }
        }
    }
    assert!(
        faults.is_empty() && unseen.is_empty(),
        "{faults:#?} {unseen:?}"
    );
}

enum Outcome {
    /// The answer holds this text.
    Says(&'static str),
    Silence,
    HangUp,
}

/// A command of this type that is aimed at tenant `a`, and what another tenant's admin gets for it.
/// Producer 1 and consumer 1 are another connection's. `own` and `foreign` are transactions.
fn attempt(kind: Type, own: u64, foreign: u64) -> (Vec<u8>, Outcome) {
    use Outcome::*;
    const DENIED: Outcome = Says("AuthorizationError");
    const NO_CONSUMER: Outcome = Says("the consumer is not attached");
    macro_rules! of {
        ($command:ident { $($fields:tt)* }) => {{
            #[allow(clippy::needless_update)]
            let command = $command { $($fields)*, ..Default::default() };
            frame_of(kind, &command)
        }};
    }
    let (topic, namespace) = ("persistent://a/n/absent".to_owned(), "a/n".to_owned());
    let (consumer_id, txnid_least_bits) = (1, Some(own));
    match kind {
        Type::Lookup => (of!(CommandLookupTopic { topic }), DENIED),
        Type::PartitionedMetadata => (of!(CommandPartitionedTopicMetadata { topic }), DENIED),
        Type::GetSchema => (
            of!(CommandGetSchema {
                topic,
                schema_version: Some(vec![1])
            }),
            DENIED,
        ),
        Type::GetOrCreateSchema => (of!(CommandGetOrCreateSchema { topic }), DENIED),
        Type::Producer => (
            of!(CommandProducer {
                topic,
                producer_access_mode: Some(99)
            }),
            DENIED,
        ),
        Type::Subscribe => (
            wire::frame(
                Subscribe::shared(&topic, "s").with(|it| it.sub_type = 99).0,
                &[],
            ),
            DENIED,
        ),
        Type::GetTopicsOfNamespace => (of!(CommandGetTopicsOfNamespace { namespace }), DENIED),
        Type::WatchTopicList => (
            of!(CommandWatchTopicList {
                namespace,
                topics_pattern: "(".into()
            }),
            DENIED,
        ),
        Type::AddPartitionToTxn => (
            of!(CommandAddPartitionToTxn {
                txnid_least_bits,
                partitions: vec![topic]
            }),
            DENIED,
        ),
        Type::AddSubscriptionToTxn => {
            let subscription = vec![Subscription {
                topic,
                subscription: "s".into(),
            }];
            (
                of!(CommandAddSubscriptionToTxn {
                    txnid_least_bits,
                    subscription
                }),
                DENIED,
            )
        }
        Type::EndTxn => (
            of!(CommandEndTxn {
                txnid_least_bits: Some(foreign),
                txn_action: Some(1)
            }),
            Says("TransactionNotFound"),
        ),
        Type::Seek => (
            of!(CommandSeek {
                consumer_id,
                message_publish_time: Some(0)
            }),
            NO_CONSUMER,
        ),
        Type::Unsubscribe => (
            of!(CommandUnsubscribe {
                consumer_id,
                force: Some(true)
            }),
            NO_CONSUMER,
        ),
        Type::GetLastMessageId => (of!(CommandGetLastMessageId { consumer_id }), NO_CONSUMER),
        Type::ConsumerStats => (of!(CommandConsumerStats { consumer_id }), NO_CONSUMER),
        Type::Ack => (
            of!(CommandAck {
                consumer_id,
                request_id: Some(1)
            }),
            NO_CONSUMER,
        ),
        Type::Flow => (
            of!(CommandFlow {
                consumer_id,
                message_permits: 9
            }),
            Silence,
        ),
        Type::RedeliverUnacknowledgedMessages => (
            of!(CommandRedeliverUnacknowledgedMessages { consumer_id }),
            Silence,
        ),
        Type::Send => (of!(CommandSend { producer_id: 1 }), HangUp),
        // Closing what the connection does not have succeeds, and does nothing.
        Type::CloseProducer => (
            of!(CommandCloseProducer { producer_id: 1 }),
            Says("r#type: Success"),
        ),
        Type::CloseConsumer => (
            of!(CommandCloseConsumer { consumer_id }),
            Says("r#type: Success"),
        ),
        Type::WatchTopicListClose => (
            of!(CommandWatchTopicListClose { watcher_id: 1 }),
            Says("r#type: Success"),
        ),
        // These are for any role.
        Type::Ping => (frame_of(kind, &()), Says("r#type: Pong")),
        Type::Pong => (frame_of(kind, &()), Silence),
        Type::TcClientConnectRequest => (frame_of(kind, &()), Says("TcClientConnectResponse")),
        Type::NewTxn => (frame_of(kind, &()), Says("NewTxnResponse")),
        _ => (frame_of(kind, &()), HangUp),
    }
}

fn begin(connection: &mut Connection) -> u64 {
    let request = CommandNewTxn {
        txn_ttl_millis: Some(600_000),
        ..Default::default()
    };
    connection.write(&frame_of(Type::NewTxn, &request));
    let begun = connection
        .take(Type::NewTxnResponse)
        .command
        .new_txn_response
        .unwrap();
    assert_eq!(begun.error, None);
    begun.txnid_least_bits()
}

fn walk_commands(broker: &Broker) {
    let mut connection = connect_as(broker, "admin");
    produce(&mut connection, "persistent://a/n/t-partition-0").unwrap();
    subscribe(&mut connection, "persistent://a/n/t-partition-0").unwrap();
    let (own, foreign) = (
        begin(&mut connect_as(broker, "stranger")),
        begin(&mut connection),
    );
    let kinds = |frames: Vec<wire::Frame>| Vec::from_iter(frames.iter().map(wire::Frame::kind));
    for kind in (0..1000).filter_map(|number| Type::try_from(number).ok()) {
        let (frame, outcome) = attempt(kind, own, foreign);
        for hello in [
            None,
            Some(hello("none", "")),
            Some(hello("token", &bad_token())),
        ] {
            let refused = hello.is_some() || kind == Type::Connect;
            let hello = hello.map(|it| wire::frame(it, &[])).unwrap_or_default();
            let mut outsider = Connection::open(broker.address);
            outsider.write(&[&hello[..], &frame].concat());
            let expected = Vec::from_iter(refused.then_some(Type::Error));
            assert_eq!(kinds(outsider.until_closed()), expected, "{kind:?}");
        }
        let mut stranger = connect_as(broker, "stranger");
        stranger.write(&frame);
        match outcome {
            Outcome::Says(text) => {
                let answer = format!("{:?}", stranger.try_read().unwrap().command);
                assert!(answer.contains(text), "{kind:?}: {answer}");
            }
            Outcome::Silence => {
                stranger.ping();
                assert!(stranger.inbox.is_empty(), "{kind:?}");
            }
            Outcome::HangUp => {
                let _ = stranger.try_write(&wire::frame(CommandPing {}, &[]));
                assert!(stranger.try_read().is_err(), "{kind:?}");
            }
        }
    }
    let mut owner = Producer {
        connection,
        name: "p".into(),
        next: 0,
    };
    owner.send("still attached");
    owner.connection.send(CommandFlow {
        consumer_id: 1,
        message_permits: 1,
    });
    owner.connection.take(Type::Message);
}

#[test]
fn every_route_and_command_refuses_no_credentials_a_bad_token_and_another_tenants() {
    let broker = furnish(secured().set("transactionCoordinatorEnabled", true));
    let state = || {
        let paths = [
            "tenants",
            "namespaces/a",
            "namespaces/a/n",
            "persistent/a/n/partitioned",
        ];
        paths.map(|path| as_root(&broker, "GET", &format!("/admin/v2/{path}"), ""))
    };
    let before = state();
    walk_commands(&broker);
    walk_routes(&broker);
    assert_eq!(state(), before);
    let topics = as_root(
        &broker,
        "GET",
        "/admin/v2/namespaces/a/n/topics?mode=ALL",
        "",
    );
    assert!(!topics.to_string().contains("absent"), "{topics}");
}
