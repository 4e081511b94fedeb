//! Pulsar's admin REST API, HTTP lookup and the metrics page.

mod metrics;
mod server;

use axum::Router;
use tokio::net::TcpListener;

pub use self::metrics::Metrics;
use crate::broker::Broker;

/// Serves until `stop` resolves, then gives the requests under way a few seconds to finish.
pub async fn serve(
    listener: TcpListener,
    broker: Broker,
    metrics: Metrics,
    stop: impl Future<Output = ()> + Send + 'static,
) {
    let router = Router::new().with_state((broker, metrics));
    server::run(listener, router, stop).await;
}
