//! A transaction belongs to the role that opened it, and reaches only as far as that role's rights.

use base64::{Engine, engine::general_purpose::STANDARD};
use jsonwebtoken::{EncodingKey, Header};

use crate::{
    client::*,
    support::{
        proto::{CommandConnect, ServerError::*, base_command::Type},
        *,
    },
};

const SECRET: [u8; 32] = [7; 32];

fn as_role(broker: &Broker, role: &str) -> Coordinator {
    let claims = serde_json::json!({ "sub": role });
    let token = jsonwebtoken::encode(
        &Header::default(),
        &claims,
        &EncodingKey::from_secret(&SECRET),
    );
    let mut connection = Connection::open(broker.address);
    connection.send(CommandConnect {
        protocol_version: Some(21),
        auth_method_name: Some("token".into()),
        auth_data: Some(token.unwrap().into()),
        ..Default::default()
    });
    connection.take(Type::Connected);
    Coordinator(connection)
}

/// HTTP requests come from the role `operator`.
fn secured() -> Setup {
    enabled()
        .set("authenticationEnabled", true)
        .set(
            "authenticationProviders",
            "org.apache.pulsar.broker.authentication.AuthenticationProviderToken",
        )
        .set(
            "tokenSecretKey",
            format!("data:;base64,{}", STANDARD.encode(SECRET)),
        )
        .set("authorizationEnabled", true)
        .set("anonymousUserRole", "operator")
        .set("superUserRoles", "operator")
}

#[test]
fn only_the_owner_uses_a_transaction_and_only_within_its_rights() {
    let mut broker = secured().start();
    for role in ["owner", "other"] {
        let path = format!("/admin/v2/namespaces/public/default/permissions/{role}");
        broker.post(&path, r#"["produce"]"#).expect(204);
    }
    let txn = as_role(&broker, "owner").begin(&["t"]);
    broker.crash_and_restart();
    let (mut owner, mut other) = (as_role(&broker, "owner"), as_role(&broker, "other"));
    assert_eq!(other.add_topic(txn, "t"), Err(TransactionNotFound));
    assert_eq!(other.abort(txn), Err(TransactionNotFound));
    assert_eq!(
        owner.add_subscription(txn, "t", "s"),
        Err(AuthorizationError)
    );
    assert_eq!(
        owner.add_topic(txn, "persistent://pulsar/system/t"),
        Err(AuthorizationError)
    );
    owner.commit(txn).unwrap();
    assert_eq!(other.commit(txn), Err(TransactionNotFound));
}

#[test]
fn one_role_cannot_use_up_the_coordinators() {
    let mut broker = secured().set("maxActiveTransactionsPerRole", 2).start();
    let mut greedy = as_role(&broker, "greedy");
    let [first, _] = [0, 1].map(|id| greedy.try_begin(id, LONG_MS).unwrap());
    broker.crash_and_restart();
    let mut greedy = as_role(&broker, "greedy");
    assert_eq!(greedy.try_begin(2, LONG_MS), Err(NotAllowedError));
    as_role(&broker, "other").try_begin(0, LONG_MS).unwrap();
    greedy.abort(first).unwrap();
    greedy.try_begin(2, LONG_MS).unwrap();
    assert_eq!(greedy.try_begin(2, LONG_MS), Err(NotAllowedError));
}

#[test]
fn the_anonymous_role_sees_its_transactions_and_none_with_a_topic_that_is_closed_to_it() {
    let broker = secured().set("superUserRoles", "root").start();
    let own = as_role(&broker, "operator").begin(&[]);
    broker.get(&own.admin_path()).expect(200);
    let absent = "/admin/v3/transactions/transactionMetadata/0/999999";
    broker.get(absent).expect(404);
    let foreign = as_role(&broker, "root").begin(&[]);
    broker.get(&foreign.admin_path()).expect(200);
    as_role(&broker, "root").add_topic(foreign, "t").unwrap();
    let refusal = broker.get(&foreign.admin_path()).expect(403).body;
    assert!(!refusal.contains("public/default"), "{refusal}");
}
