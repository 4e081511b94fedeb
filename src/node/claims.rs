//! What a node must have to itself: its data directory and its ports.

use std::{
    fs::{File, TryLockError},
    io,
    net::SocketAddr,
    path::Path,
};

use tokio::net::{TcpListener, TcpSocket};

use super::NodeError;
use crate::{
    config::Config,
    disk::{Disk, RealDisk},
};

/// Connections that may wait to be accepted, as when all clients return after a restart.
const BACKLOG: u32 = 4096;

/// Makes the directory if need be. The lock lasts as long as the file is open, so it cannot outlive
/// the process, however that ends.
pub fn lock(data_dir: &Path) -> Result<File, NodeError> {
    let unusable = |cause| NodeError::Folder {
        path: data_dir.into(),
        cause,
    };
    if data_dir.is_file() {
        return Err(unusable(io::ErrorKind::NotADirectory.into()));
    }
    RealDisk.create_folder(data_dir).map_err(unusable)?;
    let file = File::options()
        .create(true)
        .append(true)
        .open(data_dir.join("lock"))
        .map_err(unusable)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(NodeError::Locked(data_dir.into())),
        Err(TryLockError::Error(cause)) => Err(unusable(cause)),
    }
}

/// Each with the address that it got.
pub struct Listeners {
    pub broker: (TcpListener, SocketAddr),
    pub web: (TcpListener, SocketAddr),
}

impl Listeners {
    pub fn bind(config: &Config) -> Result<Self, NodeError> {
        let bind = |key, port| {
            let address = SocketAddr::new(config.bind_address, port);
            listen(address).map_err(|cause| NodeError::Listen {
                key,
                address,
                cause,
            })
        };
        Ok(Self {
            broker: bind("brokerServicePort", config.broker_service_port)?,
            web: bind("webServicePort", config.web_service_port)?,
        })
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    // A restart must not wait for the connections of the last run to time out.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(BACKLOG)?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
