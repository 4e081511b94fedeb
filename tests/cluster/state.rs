//! What is set through one broker holds on the others.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;

use crate::{
    keys::{self, Authority},
    rig::Cluster,
    support::{Producer, Setup, Subscribe, java::free_port, proto::ServerError, wait_until},
};

const TOPIC: &str = "/admin/v2/persistent/public/default/t";

#[test]
fn policies_and_settings_hold_on_the_owner_when_the_call_returns() {
    let cluster = Cluster::new().start(2);
    cluster.move_topic("t", 1);
    let (other, owner) = (&cluster.nodes[0], &cluster.nodes[1]);
    let _first = owner.producer("t");
    let admits = || {
        owner
            .try_producer(Producer::command("t"))
            .map(|mut it| it.close())
            .map_err(|it| it.code)
    };
    for path in [
        "/admin/v2/namespaces/public/default/maxProducersPerTopic",
        &format!("{TOPIC}/maxProducers"),
    ] {
        other.post(path, "1").expect(204);
        assert_eq!(admits(), Err(ServerError::ProducerBusy), "{path}");
        other.delete(path).expect(204);
        assert_eq!(admits(), Ok(()), "{path}");
    }
    other
        .post(
            "/admin/v2/brokers/configuration/allowAutoSubscriptionCreation/false",
            "",
        )
        .expect(200);
    assert!(owner.try_consumer(Subscribe::shared("t", "new")).is_err());
}

#[test]
fn a_schema_version_is_known_everywhere_at_once() {
    let (cluster, path) = (
        Cluster::new().start(2),
        "/admin/v2/schemas/public/default/t/schema",
    );
    for version in 0..6 {
        let fields = Vec::from_iter(
            (0..version).map(|it| json!({ "name": format!("f{it}"), "type": "int", "default": 0 })),
        );
        let schema = json!({ "type": "record", "name": "R", "fields": fields }).to_string();
        let body = json!({ "type": "AVRO", "schema": schema, "properties": {} }).to_string();
        assert!(cluster.nodes[version % 2].post(path, &body).status < 300);
        assert_eq!(
            cluster.nodes[1 - version % 2].get(path).json()["version"],
            version
        );
    }
}

#[test]
fn a_storage_cap_counts_what_every_broker_stores() {
    let cluster = Cluster::new().start(2);
    cluster
        .ask("PUT", "/admin/v2/namespaces/public/other", "")
        .expect(204);
    let topics = ["t", "persistent://public/other/t"];
    let quota = "/admin/v2/tenants/public/storageQuota";
    cluster
        .ask("POST", quota, r#"{"limitBytes":150000}"#)
        .expect(204);
    for (node, topic) in topics.iter().enumerate() {
        cluster.move_topic(topic, node);
        cluster.nodes[node].create_subscription(topic, "keeps");
        cluster.nodes[node]
            .producer(topic)
            .send(&*"x".repeat(100_000));
    }
    for (node, topic) in cluster.nodes.iter().zip(topics) {
        wait_until("a refusal", || {
            node.try_producer(Producer::command(topic)).is_err()
        });
        assert!(node.get(quota).json()["usedBytes"].as_u64() > Some(200_000));
    }
}

fn secured(cluster: Cluster, provider: &str) -> Cluster {
    cluster
        .set("authenticationEnabled", true)
        .set(
            "authenticationProviders",
            keys::providers(&["Token", provider]),
        )
        .set("tokenSecretKey", STANDARD.encode(keys::SECRET))
        .set("authorizationEnabled", true)
        .set("superUserRoles", "root,localhost")
}

fn status(
    cluster: &Cluster,
    node: usize,
    role: Option<&str>,
    method: &str,
    path: &str,
    body: &str,
) -> u16 {
    let mut request = ureq::http::Request::builder()
        .method(method)
        .uri(format!("http://{}{path}", cluster.nodes[node].web));
    if let Some(role) = role {
        request = request.header("authorization", format!("Bearer {}", keys::token(role)));
    }
    let agent: ureq::Agent = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .build()
        .into();
    agent
        .run(
            request
                .header("content-type", "application/json")
                .body(body)
                .unwrap(),
        )
        .unwrap()
        .status()
        .as_u16()
}

/// Partitions on both brokers can be reached only if they accept each other's calls.
fn assert_brokers_call_each_other(cluster: &Cluster) {
    assert_eq!(
        status(
            cluster,
            0,
            Some("root"),
            "PUT",
            &format!("{TOPIC}/partitions"),
            "16"
        ),
        204
    );
    for node in [0, 1] {
        assert_eq!(
            status(
                cluster,
                node,
                Some("root"),
                "GET",
                &format!("{TOPIC}/partitioned-stats"),
                ""
            ),
            200
        );
        cluster.nodes[node].logged("now serves public/default");
    }
}

#[test]
fn brokers_authenticate_to_each_other_by_token_and_grants_hold_everywhere() {
    let nameless = secured(Cluster::new(), "Token");
    assert!(
        keys::refusal(nameless.setup(&["broker"])).contains("brokerClientAuthenticationPlugin")
    );
    let as_guest = nameless
        .setup(&["broker"])
        .set("anonymousUserRole", "guest");
    assert!(keys::refusal(as_guest).contains("brokerClientAuthenticationPlugin"));
    let files = Setup::default();
    fs::write(files.scratch().join("token"), keys::token("root") + "\n").unwrap();
    let cluster = nameless
        .set(
            "brokerClientAuthenticationPlugin",
            "org.apache.pulsar.client.impl.auth.AuthenticationToken",
        )
        .set(
            "brokerClientAuthenticationParameters",
            format!("file://{}/token", files.scratch().display()),
        )
        .start(2);
    assert_brokers_call_each_other(&cluster);
    let call = |role| {
        status(
            &cluster,
            0,
            role,
            "POST",
            "/geminga/v1/peers/catch-up",
            "{}",
        )
    };
    assert_eq!([None, Some("app"), Some("root")].map(call), [401, 403, 200]);

    let grant = "/admin/v2/namespaces/public/default/permissions/app";
    let look = || {
        status(
            &cluster,
            1,
            Some("app"),
            "GET",
            &format!("{TOPIC}/partitions"),
            "",
        )
    };
    assert_eq!(look(), 403);
    assert_eq!(
        status(&cluster, 0, Some("root"), "POST", grant, r#"["consume"]"#),
        204
    );
    assert_eq!(look(), 200);
    assert_eq!(status(&cluster, 0, Some("root"), "DELETE", grant, ""), 204);
    assert_eq!(look(), 403);
}

#[test]
fn brokers_authenticate_to_each_other_by_certificate() {
    let files = Setup::default();
    let authority = Authority::new(&files, "authority");
    let own = authority.issue("localhost");
    let mut cluster = secured(Cluster::new(), "Tls")
        .set("tlsCertificateFilePath", format!("{own}.pem"))
        .set("tlsKeyFilePath", format!("{own}.key"))
        .set("tlsTrustCertsFilePath", authority.file("ca.pem"))
        .set("brokerClientTlsEnabled", true)
        .set("brokerClientTrustCertsFilePath", authority.file("ca.pem"))
        .set(
            "brokerClientAuthenticationPlugin",
            "org.apache.pulsar.client.impl.auth.AuthenticationTls",
        )
        .set(
            "brokerClientAuthenticationParameters",
            format!("tlsCertFile:{own}.pem,tlsKeyFile:{own}.key"),
        );
    for _ in 0..2 {
        cluster.nodes.push(
            cluster
                .setup(&["broker"])
                .set("webServicePortTls", free_port())
                .start(),
        );
    }
    assert_brokers_call_each_other(&cluster);
}

#[test]
fn brokers_authenticate_to_each_other_by_password() {
    let files = Setup::default();
    let hash = String::from_utf8(keys::openssl(files.scratch(), "passwd -apr1 hush")).unwrap();
    let cluster = secured(Cluster::new(), "Basic")
        .set("basicAuthConf", format!("data:,root:{}", hash.trim()))
        .set(
            "brokerClientAuthenticationPlugin",
            "org.apache.pulsar.client.impl.auth.AuthenticationBasic",
        )
        .set(
            "brokerClientAuthenticationParameters",
            r#"{"userId":"root","password":"hush"}"#,
        )
        .start(2);
    assert_brokers_call_each_other(&cluster);
}
