//! Pulsar's admin REST API, HTTP lookup and the metrics page. Routes turn requests into broker
//! calls and hold no rules of their own. A route or policy that we lack is refused by name.

mod browser;
mod error;
mod extract;
mod guard;
mod legacy;
mod limits;
mod metrics;
mod permission;
#[cfg(test)]
mod reference;
mod routes;
mod server;
mod stats;
mod table;

use std::sync::Arc;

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
    let guard = guard::Guard {
        routes: all_routes(metrics),
        limits: limits::Limits::new(&broker.config()),
        broker,
        authenticator,
    };
    server::run(entrances, Arc::new(guard), stop).await;
}

fn all_routes(metrics: Metrics) -> table::Routes {
    let mut routes = routes::all();
    metrics.add_routes(&mut routes);
    routes
}
