//! What a node must have to itself: its data directory and its ports.

use std::{
    collections::BTreeSet,
    fs::{File, TryLockError},
    io,
    net::SocketAddr,
    path::Path,
    sync::Arc,
};

use super::NodeError;
use crate::{
    auth::{Authenticator, Entrance, Entrances, Tls},
    bookie::wire::Dialer,
    broker::Ports,
    cluster::transport::Http,
    config::{Config, Scheme},
    disk::{Disk, RealDisk},
    host::listen,
};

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

/// The data directory, and each of `journalDirectories`.
pub fn lock_all(data_dir: &Path, config: &Config) -> Result<Vec<File>, NodeError> {
    let journals = config.bookie.journal_directories.iter().map(Path::new);
    BTreeSet::from_iter(journals.chain([data_dir]))
        .into_iter()
        .map(lock)
        .collect()
}

/// The ports of both doors, and what guards them.
pub struct Listeners {
    pub broker: Entrances,
    pub web: Entrances,
    pub authenticator: Arc<Authenticator>,
    /// The addresses that they got, the main ports first.
    pub bound: Vec<(Scheme, SocketAddr)>,
}

/// A port to open.
struct Wanted<'a> {
    key: &'static str,
    scheme: Scheme,
    address: SocketAddr,
    listener: Option<&'a str>,
}

impl Listeners {
    pub fn bind(config: &Config) -> Result<Self, NodeError> {
        let mut listeners = Self {
            broker: Entrances::default(),
            web: Entrances::default(),
            authenticator: Arc::new(Authenticator::load(config)?),
            bound: Vec::new(),
        };
        for Wanted {
            key,
            scheme,
            address,
            listener,
        } in wanted(config)
        {
            let tls = scheme
                .is_tls()
                .then(|| Tls::load(config, scheme))
                .transpose()?;
            let (socket, address) = listen(address).map_err(|cause| NodeError::Listen {
                key,
                address,
                cause,
            })?;
            let door = if scheme.is_web() {
                &mut listeners.web
            } else {
                &mut listeners.broker
            };
            let listener = listener.map(Arc::from);
            door.add(Entrance {
                socket,
                tls,
                listener,
            });
            listeners.bound.push((scheme, address));
        }
        Ok(listeners)
    }

    /// Puts the ports that were asked for as 0 into `config`, and returns the plain ones.
    pub fn settle_ports(&self, config: &mut Config) -> Ports {
        let port = |wanted| {
            let first = self.bound.iter().find(|(scheme, _)| *scheme == wanted);
            first.map(|(_, address)| address.port())
        };
        for scheme in Scheme::ALL {
            if config.port(scheme) == Some(0) {
                config.settle_port(scheme.port_key(), port(scheme), "a free port");
            }
        }
        Ports {
            broker: port(Scheme::Pulsar).unwrap_or_default(),
            web: port(Scheme::Http).unwrap_or_default(),
        }
    }
}

/// Reads the certificates, keys and passwords as a start would, and opens no port.
pub fn check_files(config: &Config) -> Result<(), NodeError> {
    Authenticator::load(config)?;
    for port in wanted(config).iter().filter(|it| it.scheme.is_tls()) {
        Tls::load(config, port.scheme)?;
    }
    if config.metadata_store().is_some() {
        check_files_between_nodes(config)?;
    }
    Ok(())
}

pub fn check_files_between_nodes(config: &Config) -> Result<(), NodeError> {
    Dialer::load(config)?;
    Http::load(config)?;
    Ok(())
}

fn wanted(config: &Config) -> Vec<Wanted<'_>> {
    let main = Scheme::ALL.into_iter().filter_map(|scheme| {
        Some(Wanted {
            key: scheme.port_key(),
            scheme,
            address: SocketAddr::new(config.network.bind_address, config.port(scheme)?),
            listener: None,
        })
    });
    let mut all: Vec<_> = main.collect();
    for entry in &config.network.bind_addresses {
        let extra = Wanted {
            key: "bindAddresses",
            scheme: entry.scheme,
            address: SocketAddr::new(entry.host, entry.port),
            listener: Some(&entry.name),
        };
        // An entry may describe a main port again, and then takes its place.
        let repeats = |main: &&mut Wanted<'_>| {
            let ip = main.address.ip();
            main.listener.is_none()
                && (main.scheme, main.address.port()) == (entry.scheme, entry.port)
                && entry.port != 0
                && (ip == entry.host || ip.is_unspecified() || entry.host.is_unspecified())
        };
        match all.iter_mut().find(repeats) {
            Some(main) => *main = extra,
            None => all.push(extra),
        }
    }
    all
}
