use std::fs;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;

use crate::{
    client::{hello, http, http_as, log_in, takes},
    keys::{SECRET, now, openssl, providers, refusal, secured, signed, token},
    support::{
        Broker, Connection,
        proto::{base_command::Type, *},
        wait_for,
    },
};

const TENANTS: &str = "GET /admin/v2/tenants";

#[test]
fn only_a_valid_token_is_taken_and_none_is_logged() {
    let setup = secured().set("anonymousUserRole", "root");
    let mut command = setup.command();
    command.env("GEMINGA_LOG", "trace");
    let broker = setup.start_with(command);
    let with = |claims| signed(&claims, SECRET);
    let good = [
        token("root"),
        with(json!({"sub": "root", "exp": now() as u64 + 9999, "nbf": 1, "aud": "any"})),
    ];
    let unsigned = [r#"{"alg":"none"}"#, r#"{"sub":"root"}"#, ""];
    let bad = [
        signed(
            &json!({"sub": "root"}),
            b"another secret of thirty-two bytes",
        ),
        unsigned.map(|part| URL_SAFE_NO_PAD.encode(part)).join("."),
        with(json!({"sub": "root", "exp": now() as u64 - 1})),
        with(json!({"sub": "root", "exp": "never"})),
        with(json!({"sub": "root", "nbf": now() as u64 + 9999})),
        with(json!({"sub": ""})),
        with(json!({"role": "root"})),
        "no-token-at-all".into(),
    ];
    assert_eq!(good.each_ref().map(|it| takes(&broker, it)), [true; 2]);
    assert_eq!(bad.each_ref().map(|it| takes(&broker, it)), [false; 8]);
    assert!(!takes(&broker, ""));
    let log = broker.log();
    assert!(log.contains("signature does not match"));
    for secret in good.iter().chain(&bad).chain([&STANDARD.encode(SECRET)]) {
        assert!(!log.contains(secret), "{secret}");
    }
}

#[test]
fn clients_without_known_credentials_are_anonymous_or_refused() {
    let mut broker = secured().start();
    let outcomes = |broker: &Broker| {
        let wire =
            ["none", "athenz", "basic"].map(|it| log_in(broker.address, hello(it, "a:b")).is_ok());
        let paths = ["/admin/v2/tenants", "/admin/v2/brokers/ready", "/metrics"];
        (wire, paths.map(|path| broker.get(path).status))
    };
    assert_eq!(outcomes(&broker), ([false; 3], [401, 401, 200]));
    broker.setup.change("authenticateMetricsEndpoint", true);
    broker.restart();
    assert_eq!(outcomes(&broker), ([false; 3], [401; 3]));
    broker.setup.change("anonymousUserRole", "guest");
    broker.restart();
    assert_eq!(outcomes(&broker), ([true; 3], [403, 200, 200]));
}

#[test]
fn a_secret_is_read_in_each_spelling() {
    let mut broker = secured().start();
    let file = broker.setup.scratch().join("a key");
    fs::write(&file, SECRET).unwrap();
    let (path, text) = (file.display().to_string(), STANDARD.encode(SECRET));
    for spelling in [
        format!("file://{}", path.replace(' ', "%20")),
        format!("file:{path}"),
        format!("data:;base64,{text}"),
        format!("data:application/octet-stream;base64,{text}"),
        path,
    ] {
        broker.setup.change("tokenSecretKey", &spelling);
        broker.restart();
        assert!(takes(&broker, &token("root")), "{spelling}");
    }
}

#[test]
fn a_public_key_verifies_tokens_and_is_never_taken_for_a_secret() {
    for (algorithm, kind, form) in [
        (Algorithm::RS256, "RSA", "DER"),
        (
            Algorithm::ES256,
            "EC -pkeyopt ec_paramgen_curve:P-256",
            "PEM",
        ),
        (
            Algorithm::ES384,
            "EC -pkeyopt ec_paramgen_curve:P-384",
            "DER",
        ),
    ] {
        let setup = secured().set("tokenSecretKey", "");
        let run = |arguments: &str| openssl(setup.scratch(), arguments);
        run(&format!("genpkey -algorithm {kind} -out key"));
        let public = run(&format!("pkey -in key -pubout -outform {form}"));
        let key = match kind {
            "RSA" => EncodingKey::from_rsa_der(&run("rsa -in key -traditional -outform DER")),
            _ => EncodingKey::from_ec_der(&run("pkcs8 -topk8 -nocrypt -in key -outform DER")),
        };
        let mut broker = setup
            .set("tokenPublicKey", STANDARD.encode(&public))
            .set("tokenPublicAlg", format!("{algorithm:?}"))
            .start();
        let claims = json!({"sub": "root"});
        let valid = jsonwebtoken::encode(&Header::new(algorithm), &claims, &key).unwrap();
        assert!(takes(&broker, &valid) && !takes(&broker, &signed(&claims, &public)));
        broker.stop();
        broker.setup.change(
            "tokenPublicAlg",
            if kind == "RSA" { "ES256" } else { "RS256" },
        );
        assert!(broker.try_start_again().is_err());
        broker.logged("tokenPublicKey: this is no key for");
    }
}

#[test]
fn the_role_claim_audience_and_skew_are_as_set() {
    let broker = secured()
        .set("tokenAuthClaim", "roles")
        .set("tokenAudienceClaim", "for")
        .set("tokenAudience", "us")
        .set("tokenAllowedClockSkewSeconds", 1000)
        .start();
    for (claims, expected) in [
        (json!({"roles": "root", "for": "us", "sub": "a"}), true),
        (json!({"roles": ["root", "a"], "for": ["them", "us"]}), true),
        (
            json!({"roles": "root", "for": "us", "exp": now() - 10.0}),
            true,
        ),
        (
            json!({"roles": "root", "for": "us", "exp": now() - 1001.0}),
            false,
        ),
        (json!({"roles": "root", "for": "them"}), false),
        (json!({"roles": "root", "aud": "us"}), false),
        (json!({"sub": "root", "for": "us"}), false),
    ] {
        assert_eq!(
            takes(&broker, &signed(&claims, SECRET)),
            expected,
            "{claims}"
        );
    }
}

#[test]
fn passwords_are_checked_against_htpasswd() {
    let setup = secured().set("authenticationProviders", providers(&["Basic"]));
    let users = [
        ("root", "p:é"),
        ("other", "a-password-of-more-than-thirty-two-bytes"),
    ];
    let mut list = "# Users\r\n".to_owned();
    for (user, password) in users {
        let hash = openssl(setup.scratch(), &format!("passwd -apr1 {password}"));
        list += &format!("{user}:{}", String::from_utf8(hash).unwrap());
    }
    // From the C library's crypt.
    list += "unix:abJnggxhB/yWI\nempty:Z.zFzTfBZNHX.\nlong:/9RF35/lelko2\n";
    let old = [
        ("unix", "password"),
        ("empty", ""),
        ("long", "p:é longer than eight"),
    ];
    let setup = setup.set("superUserRoles", "root,other,unix,empty,long");
    let file = setup.scratch().join("htpasswd");
    fs::write(&file, list).unwrap();
    let broker = setup.set("basicAuthConf", file.display()).start();
    let right = users.iter().chain(&old);
    let right = Vec::from_iter(right.map(|(user, password)| format!("{user}:{password}")));
    let wrong = [
        "root:p",
        "root:",
        "root",
        "nobody:p:é",
        "other:p:é",
        "unix:passwore",
        "empty:x",
    ];
    for given in right.iter().map(String::as_str).chain(wrong) {
        let expected = !wrong.contains(&given);
        assert_eq!(
            log_in(broker.address, hello("basic", given)).is_ok(),
            expected,
            "{given}"
        );
        let header = format!("Authorization: Basic {}", STANDARD.encode(given));
        let status = http(broker.web, TENANTS, &header, "").0;
        assert_eq!(status, if expected { 200 } else { 401 }, "{given}");
    }
}

/// Connects with a token that is about to expire, trying again if it already has.
fn expiring(broker: &Broker, can_refresh: bool) -> Connection {
    wait_for("a connection within the token's life", || {
        let token = signed(&json!({"sub": "root", "exp": now() + 0.5}), SECRET);
        let flags = FeatureFlags {
            supports_auth_refresh: Some(can_refresh),
            ..Default::default()
        };
        let hello = CommandConnect {
            feature_flags: Some(flags),
            ..hello("token", &token)
        };
        log_in(broker.address, hello).ok()
    })
}

pub fn answer_challenge(connection: &mut Connection, token: &str) {
    let challenge = connection.take(Type::AuthChallenge).command.auth_challenge;
    assert_eq!(
        challenge.unwrap().challenge.unwrap().auth_data(),
        b"PulsarAuthRefresh"
    );
    let response = Some(AuthData {
        auth_method_name: Some("token".into()),
        auth_data: Some(token.as_bytes().to_vec()),
    });
    connection.send(BaseCommand {
        r#type: Type::AuthResponse.into(),
        auth_response: Some(CommandAuthResponse {
            response,
            ..Default::default()
        }),
        ..Default::default()
    });
}

#[test]
fn expired_credentials_must_be_renewed_for_the_same_role() {
    let broker = secured()
        .set("authenticationRefreshCheckSeconds", 3)
        .start();
    let mut renewed = expiring(&broker, true);
    let [mut changed, mut silent, mut old] = [true, true, false].map(|it| expiring(&broker, it));
    answer_challenge(&mut renewed, &token("root"));
    answer_challenge(&mut changed, &token("other"));
    for (connection, why, challenged) in [
        (&mut changed, "another role", false),
        (&mut silent, "expired", true),
        (&mut old, "expired", false),
    ] {
        let error = connection.take(Type::Error).command.error.unwrap();
        assert!(error.message.contains(why), "{error:?}");
        assert_eq!(connection.has(Type::AuthChallenge), challenged);
        connection.until_closed();
    }
    // The silent one came later, so this one has had its second check too.
    renewed.ping();
}

#[test]
fn no_secret_is_in_the_log_or_in_a_configuration_reply() {
    let (password, wrong) = ("right-password", "wrong-password");
    let setup = secured().set("authenticationProviders", providers(&["Token", "Basic"]));
    let hash = openssl(setup.scratch(), &format!("passwd -apr1 {password}"));
    let hash = String::from_utf8(hash).unwrap().trim().to_owned();
    let setup = setup.set("basicAuthConf", format!("data:,root:{hash}"));
    let mut command = setup.command();
    command.env("GEMINGA_LOG", "trace");
    let broker = setup.start_with(command);
    let mut secrets = vec![STANDARD.encode(SECRET), token("root"), hash];
    for (given, status) in [(password, 200), (wrong, 401)] {
        let pair = format!("root:{given}");
        assert_eq!(
            log_in(broker.address, hello("basic", &pair)).is_ok(),
            status == 200
        );
        let header = format!("Authorization: Basic {}", STANDARD.encode(&pair));
        assert_eq!(http(broker.web, TENANTS, &header, "").0, status);
        secrets.extend([given.to_owned(), STANDARD.encode(pair)]);
    }
    let mut shown = String::new();
    for tail in ["runtime", "values"] {
        let request = format!("GET /admin/v2/brokers/configuration/{tail}");
        let (status, reply) = http_as(&broker, "root", &request, "");
        assert_eq!(status, 200, "{reply}");
        shown += &reply.to_string();
    }
    assert!(shown.contains("superUserRoles"));
    shown += &broker.log();
    assert!(shown.contains("wrong password"));
    for secret in secrets {
        assert!(!shown.contains(&secret), "{secret}");
    }
}

#[test]
fn unusable_credential_settings_stop_start_up_without_showing_a_secret() {
    for (key, value, complaint) in [
        ("tokenSecretKey", "", "needs this or tokenPublicKey"),
        ("tokenSecretKey", "hush!", "expected a file: URL"),
        ("tokenSecretKey", "data:,hush", "at least 32 bytes"),
        ("tokenAudienceClaim", "aud", "needs tokenAudience"),
        ("basicAuthConf", "", "needs an htpasswd file"),
        ("basicAuthConf", "data:,a:$2y$05$hush", "line 1"),
    ] {
        let setup = secured().set("authenticationProviders", providers(&["Token", "Basic"]));
        let log = refusal(setup.set(key, value));
        assert!(log.contains(key) && log.contains(complaint), "{log}");
        assert!(!log.contains("hush"), "{log}");
    }
    let setup = secured()
        .set("tokenSecretKey", "")
        .set("tokenPublicKey", "AAAA");
    let log = refusal(setup.set("tokenPublicAlg", "ES512"));
    assert!(log.contains("tokenPublicAlg: \"ES512\""), "{log}");
}
