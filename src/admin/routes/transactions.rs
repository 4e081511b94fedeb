//! `/admin/v3/transactions`.

use axum::{
    Json,
    extract::State,
    http::{StatusCode, Uri},
};
use serde_json::{Value, json};

use crate::{
    admin::{
        error::{Refusal, Reply},
        permission::Need,
        table::Routes,
    },
    broker::Broker,
    names::TxnId,
};

pub fn add(routes: &mut Routes) {
    routes
        .at("/admin/v3/transactions/transactionMetadata/{most}/{least}")
        .get(Need::AnyRole, metadata);
}

async fn metadata(State(broker): State<Broker>, uri: Uri) -> Reply<Value> {
    let disabled = |error| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("{error}"));
    broker.check_transactions_enabled().map_err(disabled)?;
    let mut numbers = uri.path().rsplit('/').map(|part| part.parse().ok());
    let (Some(Some(number)), Some(Some(coordinator))) = (numbers.next(), numbers.next()) else {
        return Err(Refusal::bad_request(
            "a transaction's id is two whole numbers",
        ));
    };
    let id = TxnId {
        coordinator,
        number,
    };
    let record = broker.transaction(id)?;
    let keyed = |names| Value::from_iter(Iterator::map(names, |name: String| (name, json!({}))));
    let acked = record.acked.into_iter();
    let acked = acked.map(|(topic, subscriptions)| (topic, keyed(subscriptions.into_iter())));
    Ok(Json(json!({
        "txnId": id.to_string(),
        "status": record.status,
        "owner": record.owner,
        "openTimestamp": record.opened_ms,
        // Despite its name, Pulsar gives the duration here.
        "timeoutAt": record.timeout_ms,
        "producedPartitions": keyed(record.produced.into_iter()),
        "ackedPartitions": Value::from_iter(acked),
    })))
}
