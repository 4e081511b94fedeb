//! Pulsar's admin REST API, HTTP lookup and the metrics page. Routes turn requests into broker
//! calls and hold no rules of their own. A route or policy that we lack is refused by name.

mod error;
mod extract;
mod guard;
mod legacy;
mod metrics;
mod permission;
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
    let mut routes = routes::all();
    metrics.clone().add_routes(&mut routes);
    let guard = guard::Guard {
        routes,
        broker,
        authenticator,
    };
    tokio::select! {
        () = server::run(entrances, Arc::new(guard), stop) => {}
        () = metrics.keep_up() => {}
    }
}
