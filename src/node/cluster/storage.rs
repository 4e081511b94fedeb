//! A cluster node's bookie: its folder, its port and its registration.

use std::{net::SocketAddr, path::Path, sync::Arc};

use crate::{
    bookie::LocalBookie, config::Config, ledger::Quorum, metadata::SharedStore, node::NodeError,
};

/// How a cluster's ledgers are replicated, unless a policy says otherwise.
pub fn quorum(_config: &Config) -> Quorum {
    todo!("placement")
}

pub struct Storage {
    pub bookie: Arc<LocalBookie>,
    pub address: SocketAddr,
}

impl Storage {
    /// Replays, serves and registers. Puts a port that was asked for as 0 into `config`.
    pub async fn start(
        _config: &mut Config,
        _data_dir: &Path,
        _store: Arc<dyn SharedStore>,
    ) -> Result<Self, NodeError> {
        todo!("placement")
    }

    /// Takes no new ledgers from now on, so that writers move away while it still answers.
    pub async fn drain(&self) {
        todo!("placement")
    }

    pub async fn close(self) {
        todo!("placement")
    }
}
