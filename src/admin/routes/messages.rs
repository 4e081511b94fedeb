use axum::Router;

use crate::broker::Broker;

pub fn routes() -> Router<Broker> {
    Router::new()
}
