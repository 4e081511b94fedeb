use std::thread;

use serde_json::{Value, json};

use crate::{
    authentication::answer_challenge,
    client::{hello, log_in, takes},
    issuer::{DISCOVERY, Issuer, SigningKey},
    keys::{Authority, now, providers, refusal, secured, signed, token},
    support::{Broker, Setup, proto::*, wait_for, wait_until},
};

fn trusting(issuers: &[&Issuer]) -> Setup {
    let urls = Vec::from_iter(issuers.iter().map(|it| &*it.url));
    secured()
        .set("authenticationProviders", providers(&["OpenID", "Token"]))
        .set("openIDAllowedTokenIssuers", urls.join(","))
        .set("openIDAllowedAudiences", "pulsar,second")
        .set("openIDRequireIssuersUseHttps", false)
}

/// An issuer with one key, and the settings that trust it.
fn simple() -> (Issuer, SigningKey, Setup) {
    let issuer = Issuer::start(None);
    let setup = trusting(&[&issuer]);
    let key = SigningKey::elliptic(setup.scratch(), "first");
    issuer.publish(&[&key]);
    (issuer, key, setup)
}

fn with(mut claims: Value, name: &str, value: Value) -> Value {
    claims[name] = value;
    claims
}

fn why_not(broker: &Broker, token: &str) -> Option<String> {
    log_in(broker.address, hello("token", token)).err()
}

#[test]
fn only_a_valid_token_of_a_configured_issuer_is_taken_and_none_causes_another_fetch() {
    let (issuer, key, setup) = simple();
    let (rsa, unlisted) = (SigningKey::rsa(setup.scratch(), "rsa"), Issuer::start(None));
    let [forged, unknown, mut for_encryption] =
        ["first", "unknown", "enc"].map(|id| SigningKey::elliptic(setup.scratch(), id));
    for_encryption.jwk["use"] = "enc".into();
    issuer.publish(&[&key, &rsa, &for_encryption]);
    unlisted.publish(&[&key]);
    let broker = setup.start();
    assert!(
        takes(&broker, &token("root")),
        "the token provider works beside it"
    );
    assert!(issuer.requests().is_empty());
    let changed = |name, value| key.sign(&with(issuer.claims(), name, value));
    let good = [
        rsa.sign(&issuer.claims()),
        changed("aud", json!(["them", "second"])),
    ];
    thread::scope(|scope| {
        for token in good.iter().cycle().take(8) {
            scope.spawn(|| assert!(takes(&broker, token)));
        }
    });
    for (token, why) in [
        (forged.sign(&issuer.claims()), "signature does not match"),
        (unknown.sign(&issuer.claims()), "no key with"),
        (for_encryption.sign(&issuer.claims()), "no key with"),
        (
            signed(&issuer.claims(), key.jwk.to_string().as_bytes()),
            "no key with",
        ),
        (key.sign(&unlisted.claims()), "does not fit the key"),
        (
            changed("iss", json!(format!("{}/other", issuer.url))),
            "does not fit the key",
        ),
        (changed("aud", json!("them")), "another audience"),
        (changed("aud", Value::Null), "another audience"),
        (changed("exp", json!(now() - 1.0)), "expired"),
        (changed("exp", Value::Null), "lacks"),
        (changed("iat", Value::Null), "lacks"),
        (changed("iat", json!(now() + 9999.0)), "not valid yet"),
        (changed("nbf", json!(now() + 9999.0)), "not valid yet"),
    ] {
        let told = why_not(&broker, &token).expect(why);
        assert!(
            told.contains(why) && !takes(&broker, &token),
            "{why}: {told}"
        );
    }
    assert_eq!(issuer.requests(), [DISCOVERY, "/keys"]);
    assert!(unlisted.requests().is_empty());
}

#[test]
fn the_role_claim_and_leeway_are_as_set_and_one_issuers_key_is_not_anothers() {
    let ((first, key, _), (second, second_key, _)) = (simple(), simple());
    let broker = trusting(&[&first, &second])
        .set("authenticationProviders", providers(&["OpenID"]))
        .set("openIDRoleClaim", "groups")
        .set("openIDAcceptedTimeLeewaySeconds", 1000)
        .start();
    let claims = |issuer: &Issuer| {
        with(
            with(issuer.claims(), "sub", json!("x")),
            "groups",
            json!(["root", "y"]),
        )
    };
    let ended = |ago: f64| key.sign(&with(claims(&first), "exp", json!(now() - ago)));
    assert!(takes(&broker, &ended(10.0)) && !takes(&broker, &ended(1001.0)));
    assert!(!takes(&broker, &key.sign(&first.claims())));
    assert!(takes(&broker, &second_key.sign(&claims(&second))));
    assert!(!takes(&broker, &key.sign(&claims(&second))));
    assert!(
        why_not(&broker, &token("root"))
            .unwrap()
            .contains("issuer is not allowed")
    );
}

#[test]
fn a_new_key_is_fetched_for_its_first_token_even_on_a_live_connection() {
    let (issuer, old, setup) = simple();
    let new = SigningKey::elliptic(setup.scratch(), "second");
    let broker = setup
        .set("openIDKeyIdCacheMissRefreshSeconds", 1)
        .set("authenticationRefreshCheckSeconds", 3)
        .start();
    assert!(takes(&broker, &old.sign(&issuer.claims())));
    let mut connection = wait_for("a connection within the token's life", || {
        let token = old.sign(&with(issuer.claims(), "exp", json!(now() + 0.5)));
        let flags = FeatureFlags {
            supports_auth_refresh: Some(true),
            ..Default::default()
        };
        let hello = CommandConnect {
            feature_flags: Some(flags),
            ..hello("token", &token)
        };
        log_in(broker.address, hello).ok()
    });
    issuer.publish(&[&new]);
    answer_challenge(&mut connection, &new.sign(&issuer.claims()));
    connection.ping();
    assert!(!takes(&broker, &old.sign(&issuer.claims())));
}

#[test]
fn keys_are_refreshed_as_they_age_and_outlast_an_outage_until_they_expire() {
    let (issuer, key, setup) = simple();
    let other = SigningKey::elliptic(setup.scratch(), "second");
    let mut broker = setup.set("openIDCacheRefreshAfterWriteSeconds", 1).start();
    let token = key.sign(&issuer.claims());
    assert!(takes(&broker, &token));
    issuer.respond("/keys", "503 Away", "");
    wait_until("a failed refresh", || {
        assert!(takes(&broker, &token));
        broker.log().contains("the status is 503")
    });
    issuer.publish(&[&other]);
    wait_until("the withdrawal", || why_not(&broker, &token).is_some());

    issuer.publish(&[&key]);
    broker.setup.change("openIDCacheExpirationSeconds", 2);
    broker.restart();
    assert!(takes(&broker, &token));
    issuer.respond("/keys", "503 Away", "");
    let why = wait_for("the expiry", || why_not(&broker, &token));
    assert!(why.contains("cannot be fetched"), "{why}");
    let (start, before) = (now(), issuer.requests().len());
    assert!((0..50).all(|_| why_not(&broker, &token).is_some()));
    let fetches = (issuer.requests().len() - before) / 2;
    assert!(fetches as f64 <= 2.0 + now() - start, "{fetches} fetches");
    issuer.publish(&[&key]);
    wait_until("the recovery", || why_not(&broker, &token).is_none());
}

#[test]
fn an_issuer_that_misbehaves_is_given_up_on_and_logged() {
    let issuers = [(); 6].map(|()| Issuer::start(None));
    let setup = trusting(&issuers.each_ref())
        .set("openIDHttpConnectionTimeoutMillis", 2000)
        .set("openIDHttpReadTimeoutMillis", 2000);
    let (key, elsewhere) = (
        SigningKey::elliptic(setup.scratch(), "k"),
        Issuer::start(None),
    );
    let [silent, huge, moved, garbled, renamed, local] = &issuers;
    huge.serve(
        "/keys",
        &json!({"keys": [key.jwk], "filler": "x".repeat(1 << 20)}),
    );
    elsewhere.publish(&[&key]);
    moved.respond(
        "/keys",
        &format!("302 Found\r\nLocation: {}/keys", elsewhere.url),
        "",
    );
    garbled.respond("/keys", "200 OK", "<html>");
    let jwks_uri = format!("{}/keys", elsewhere.url);
    renamed.serve(
        DISCOVERY,
        &json!({"issuer": elsewhere.url, "jwks_uri": jwks_uri}),
    );
    let jwks_uri = format!("file://{}/keys", setup.scratch().display());
    local.serve(
        DISCOVERY,
        &json!({"issuer": local.url, "jwks_uri": jwks_uri}),
    );
    let broker = setup.start();
    for (issuer, complaint) in [
        (silent, "timeout"),
        (huge, "limit"),
        (moved, "302"),
        (garbled, "expected value"),
        (renamed, "another issuer"),
        (local, "not an http"),
    ] {
        let why = why_not(&broker, &key.sign(&issuer.claims())).unwrap();
        assert!(why.contains("cannot be fetched"), "{why}");
        let line = broker.logged(&format!("cannot fetch the keys of {}:", issuer.url));
        assert!(line.contains(complaint), "{line}");
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn over_https_an_issuer_needs_a_trusted_certificate_and_https_for_its_keys() {
    let (plain, key, setup) = simple();
    let authorities = ["trusted", "unknown"].map(|name| Authority::new(&setup, name));
    let [own, foreign] = authorities.each_ref().map(|it| it.issue("localhost"));
    let issuers = [&own, &foreign, &own].map(|identity| Issuer::start(Some(identity)));
    issuers.iter().for_each(|issuer| issuer.publish(&[&key]));
    let jwks_uri = format!("{}/keys", plain.url);
    issuers[2].serve(
        DISCOVERY,
        &json!({"issuer": issuers[2].url, "jwks_uri": jwks_uri}),
    );
    let broker = trusting(&issuers.each_ref())
        .set("openIDRequireIssuersUseHttps", true)
        .set(
            "openIDTokenIssuerTrustCertsFilePath",
            authorities[0].file("ca.pem"),
        )
        .start();
    let taken = issuers
        .each_ref()
        .map(|it| takes(&broker, &key.sign(&it.claims())));
    assert_eq!(taken, [true, false, false]);
    assert!(plain.requests().is_empty());
}

#[test]
fn unusable_openid_settings_stop_start_up_by_name() {
    let issuer = Issuer::start(None);
    for (key, value, complaint) in [
        ("openIDAllowedTokenIssuers", "", "at least one"),
        ("openIDAllowedTokenIssuers", "localhost", "not an http"),
        ("openIDAllowedAudiences", "", "at least one"),
        ("openIDRequireIssuersUseHttps", "true", "is not https"),
        (
            "openIDTokenIssuerTrustCertsFilePath",
            "absent",
            "cannot read",
        ),
    ] {
        let log = refusal(trusting(&[&issuer]).set(key, value));
        assert!(log.contains(key) && log.contains(complaint), "{log}");
    }
}
