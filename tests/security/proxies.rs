use serde_json::json;

use crate::{
    authentication::answer_challenge,
    authorization::{NAMESPACE, as_root, furnish, grant},
    client::{bearer, hello, http, produce, subscribe},
    keys::{SECRET, now, secured, signed, token},
    support::{
        Broker, Connection,
        proto::{ServerError::*, base_command::Type, *},
        wait_for,
    },
};

/// `proxy` may produce, and `other` is a proxy and a super user.
fn with_proxies(checks_originals: bool) -> Broker {
    let broker = furnish(
        secured()
            .set("proxyRoles", "proxy,other")
            .set("authenticateOriginalAuthData", checks_originals)
            .set("authenticationRefreshCheckSeconds", 3),
    );
    grant(&broker, NAMESPACE, "proxy", "produce");
    broker
}

fn forward(
    broker: &Broker,
    own: &str,
    principal: &str,
    forwarded: &str,
) -> Result<Connection, ServerError> {
    let mut connection = Connection::open(broker.address);
    connection.send(CommandConnect {
        original_principal: Some(principal.into()),
        original_auth_method: Some("token".into()),
        original_auth_data: Some(forwarded.into()),
        feature_flags: Some(FeatureFlags {
            supports_auth_refresh: Some(true),
            ..Default::default()
        }),
        ..hello("token", own)
    });
    match connection.try_read().unwrap().command.error {
        Some(error) => Err(error.error()),
        None => Ok(connection),
    }
}

/// Whether it may produce, and consume.
fn rights(mut connection: Connection) -> [bool; 2] {
    [produce, subscribe].map(|attach| attach(&mut connection, "persistent://a/n/u").is_ok())
}

#[test]
fn only_a_proxy_names_a_client_and_both_need_the_permission() {
    let broker = with_proxies(false);
    let (refused, nothing) = (Err(AuthorizationError), Ok([false; 2]));
    for (own, original, wire, status) in [
        ("proxy", "writer", Ok([true, false]), 403),
        ("proxy", "reader", nothing, 403),
        ("proxy", "root", Ok([true, false]), 403),
        ("other", "reader", Ok([false, true]), 403),
        ("other", "stranger", nothing, 403),
        ("other", "admin", Ok([true; 2]), 200),
        ("other", "", refused, 401),
        ("other", "proxy", refused, 401),
        ("other", "other", refused, 401),
        ("root", "admin", refused, 401),
        ("admin", "admin", refused, 200),
    ] {
        let connected = forward(&broker, &token(own), original, "");
        assert_eq!(connected.map(rights), wire, "{own} for {original}");
        let headers = format!(
            "{}\r\nX-Original-Principal: {original}",
            bearer(&token(own))
        );
        let answer = http(broker.web, &format!("GET {NAMESPACE}"), &headers, "");
        assert_eq!(answer.0, status, "{own} for {original}");
    }
    let for_itself = "__websocket_dummy_original_principle";
    let connected = forward(&broker, &token("proxy"), for_itself, "");
    assert_eq!(connected.map(rights), Ok([true, false]));

    let mut connection = forward(&broker, &token("proxy"), "writer", "").unwrap();
    produce(&mut connection, "persistent://a/n/u").unwrap();
    as_root(
        &broker,
        "DELETE",
        &format!("{NAMESPACE}/permissions/proxy"),
        "",
    );
    connection.take(Type::CloseProducer);
}

fn short_lived(role: &str) -> String {
    signed(&json!({"sub": role, "exp": now() + 0.5}), SECRET)
}

#[test]
fn forwarded_credentials_count_before_the_proxys_word_and_are_renewed() {
    let broker = with_proxies(true);
    let through =
        |principal, forwarded: &str| forward(&broker, &token("other"), principal, forwarded);
    assert_eq!(
        through("root", &token("reader")).map(rights),
        Ok([false, true])
    );
    assert_eq!(
        through("root", "a.b.c").map(rights),
        Err(AuthenticationError)
    );
    assert_eq!(
        through("root", &token("proxy")).map(rights),
        Err(AuthorizationError)
    );
    let [mut renewed, mut changed] =
        [(); 2].map(|()| wait_for("a connection", || through("x", &short_lived("reader")).ok()));
    answer_challenge(&mut renewed, &token("reader"));
    assert_eq!(rights(renewed), [false, true]);
    answer_challenge(&mut changed, &token("other"));
    let error = changed.take(Type::Error).command.error.unwrap();
    assert!(error.message.contains("another role"), "{error:?}");
}

#[test]
fn a_proxy_whose_own_credentials_expire_is_closed_unasked() {
    let broker = with_proxies(false);
    let connect = || forward(&broker, &short_lived("proxy"), "writer", "").ok();
    let frames = wait_for("a connection", connect).until_closed();
    assert_eq!(
        Vec::from_iter(frames.iter().map(|it| it.kind())),
        [Type::Error]
    );
}
