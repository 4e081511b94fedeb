//! Pulsar's admin REST API, HTTP lookup and the metrics page. Routes turn requests into broker
//! calls and hold no rules of their own. A route or policy that we lack is refused by name.

mod error;
mod extract;
mod guard;
mod metrics;
mod permission;
mod routes;
mod server;
mod stats;

use std::sync::Arc;

use axum::middleware;

pub use self::metrics::Metrics;
use crate::{
    auth::{Authenticator, Entrances},
    broker::Broker,
};

/// Serves until `stop` resolves, then gives the requests under way a few seconds to finish.
pub async fn serve(
    entrances: Entrances,
    authenticator: Arc<Authenticator>,
    broker: Broker,
    metrics: Metrics,
    stop: impl Future<Output = ()> + Send + 'static,
) {
    let router = routes::all()
        .merge(metrics.clone().routes())
        .fallback(routes::unknown)
        .method_not_allowed_fallback(routes::unknown)
        .layer(middleware::from_fn_with_state(
            (broker.clone(), authenticator),
            guard::check,
        ))
        .with_state(broker);
    tokio::select! {
        () = server::run(entrances, router, stop) => {}
        () = metrics.keep_up() => {}
    }
}
