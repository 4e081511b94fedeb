//! Counts of connections, under Pulsar's names.

use metrics::{Gauge, gauge};

fn series(name: &'static str) -> Gauge {
    gauge!(name, "metric" => "broker_connection")
}

/// Counts a connection as open until it is dropped.
pub(super) struct Open(());

impl Open {
    pub fn count() -> Self {
        series("pulsar_connection_created_total_count").increment(1);
        series("pulsar_active_connections").increment(1);
        Self(())
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        series("pulsar_connection_closed_total_count").increment(1);
        series("pulsar_active_connections").decrement(1);
    }
}

/// A client's CONNECT has been accepted.
pub(super) fn admitted() {
    series("pulsar_connection_create_success_count").increment(1);
}

/// A client has been turned away, for its credentials or by a limit.
pub(super) fn refused() {
    series("pulsar_connection_create_fail_count").increment(1);
}
