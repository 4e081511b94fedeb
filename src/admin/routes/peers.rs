//! The door for calls from the other brokers of a cluster.

use axum::{
    body::Bytes,
    extract::{Request, State},
    http::StatusCode,
};

use super::{internals, messages, produce, transactions};
use crate::{
    admin::{
        error::Refusal, extract::Segments, limits::read_body, permission::Need, table::Routes,
    },
    broker::Broker,
    cluster::transport::{LINE, MAX_CALL_BYTES, PEERS_PATH},
};

pub fn add(routes: &mut Routes) {
    routes
        .at(format!("{PEERS_PATH}{{call}}"))
        .post(Need::SuperUser, answer);
    routes
        .at(format!("{PEERS_PATH}{LINE}"))
        .get(Need::SuperUser, super::websocket::line);
}

async fn answer(
    State(broker): State<Broker>,
    path: Segments,
    request: Request,
) -> Result<Bytes, Refusal> {
    if !broker.is_clustered() {
        return Err(Refusal::new(
            StatusCode::NOT_FOUND,
            "this broker is in no cluster",
        ));
    }
    let (name, body) = (
        path.text("{call}")?,
        read_body(request, MAX_CALL_BYTES).await?,
    );
    let own = [
        crate::functions::CALLS,
        crate::admin::relay::CALLS,
        internals::CALLS,
        messages::CALLS,
        produce::CALLS,
        transactions::CALLS,
    ];
    let reply = broker.answer(&name, body, &own).await;
    reply.ok_or_else(|| Refusal::unsupported(format!("the call {name:.100?} between brokers")))
}
