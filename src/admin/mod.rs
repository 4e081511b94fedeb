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
mod relay;
mod routes;
mod server;
mod stall;
mod stats;
mod table;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};

pub use self::metrics::install_metrics;
use crate::{
    auth::{Authenticator, Entrances, SideDoor},
    broker::Broker,
};

const SOCKETS_DRAIN_TIME: Duration = Duration::from_secs(1);

/// The other doors that the web ports lead to.
struct Doors {
    #[cfg(feature = "sql")]
    sql: crate::sql::Engine,
    side_door: SideDoor,
    sockets: Arc<Semaphore>,
    is_closing: watch::Sender<bool>,
}

impl Doors {
    async fn closing(&self) {
        let _ = self.is_closing.subscribe().wait_for(|it| *it).await;
    }
}

/// Serves until `stop` resolves, then gives the requests under way a few seconds to finish.
pub async fn serve(
    (entrances, side_door): (Entrances, SideDoor),
    authenticator: Arc<Authenticator>,
    broker: Broker,
    stop: impl Future<Output = ()> + Send + 'static,
) {
    let sockets = broker.config().doors.web_socket_connections;
    let doors = Arc::new(Doors {
        #[cfg(feature = "sql")]
        sql: Default::default(),
        side_door,
        sockets: Semaphore::new(sockets as usize).into(),
        is_closing: watch::Sender::new(false),
    });
    let guard = guard::Guard {
        limits: limits::Limits::new(&broker.config()),
        doors: doors.clone(),
        broker,
        authenticator,
    };
    let stop = stop.map(|()| doors.is_closing.send_modify(|it| *it = true));
    server::run(entrances, Arc::new(guard), stop).await;
    let _ = timeout(SOCKETS_DRAIN_TIME, doors.sockets.acquire_many(sockets)).await;
}

/// Built at the first request, so that start-up does not wait for it.
static ROUTES: LazyLock<table::Routes> = LazyLock::new(|| {
    let mut routes = routes::all();
    metrics::add_routes(&mut routes);
    routes
});
