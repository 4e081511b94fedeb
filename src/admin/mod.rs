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
mod stall;
mod stats;
mod table;

use std::sync::{Arc, LazyLock};

pub use self::metrics::install_metrics;
use crate::{
    auth::{Authenticator, Entrances},
    broker::Broker,
};

/// The other doors that the web ports lead to.
struct Doors {
    #[cfg(feature = "sql")]
    sql: crate::sql::Engine,
}

/// Serves until `stop` resolves, then gives the requests under way a few seconds to finish.
pub async fn serve(
    entrances: Entrances,
    authenticator: Arc<Authenticator>,
    broker: Broker,
    stop: impl Future<Output = ()> + Send + 'static,
) {
    let guard = guard::Guard {
        limits: limits::Limits::new(&broker.config()),
        doors: Arc::new(Doors {
            #[cfg(feature = "sql")]
            sql: Default::default(),
        }),
        broker,
        authenticator,
    };
    server::run(entrances, Arc::new(guard), stop).await;
}

/// Built at the first request, so that start-up does not wait for it.
static ROUTES: LazyLock<table::Routes> = LazyLock::new(|| {
    let mut routes = routes::all();
    metrics::add_routes(&mut routes);
    routes
});
