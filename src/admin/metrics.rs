//! The Prometheus page.

use std::sync::OnceLock;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

/// The series that the layers record through the `metrics` crate.
#[derive(Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    /// Call it before anything registers a series. The recorder belongs to the process, so nodes
    /// that share a process share these series.
    pub fn install() -> Self {
        static INSTALLED: OnceLock<Metrics> = OnceLock::new();
        let install = || {
            let recorder = PrometheusBuilder::new().build_recorder();
            let handle = recorder.handle();
            if metrics::set_global_recorder(recorder).is_err() {
                tracing::warn!("another metrics recorder is installed: /metrics lacks its series");
            }
            Self(handle)
        };
        INSTALLED.get_or_init(install).clone()
    }
}
