//! BookKeeper's wire protocols, from both ends.

use std::sync::Arc;

use tokio::{net::TcpListener, sync::watch};

use super::{Bookie, Connector, LocalBookie, Presence};
use crate::{config::Config, names::BookieId};

/// Serves a bookie to other processes.
#[derive(Clone)]
pub struct Door;

impl Door {
    /// An error names the setting at fault.
    pub fn load(_config: &Config) -> Result<Self, String> {
        todo!("wire")
    }

    /// Serves until `stop` resolves, and then answers the requests under way.
    pub async fn serve(
        self,
        _socket: TcpListener,
        _bookie: Arc<LocalBookie>,
        _stop: impl Future<Output = ()> + Send + 'static,
    ) {
        todo!("wire")
    }
}

/// Reaches bookies over TCP.
pub struct Dialer;

impl Dialer {
    /// An error names the setting at fault.
    pub fn load(_config: &Config) -> Result<Self, String> {
        todo!("wire")
    }
}

impl Connector for Dialer {
    fn connect(&self, _id: BookieId, _presence: watch::Receiver<Presence>) -> Arc<dyn Bookie> {
        todo!("wire")
    }
}
