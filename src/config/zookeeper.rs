//! The addresses of ZooKeeper, in the forms that Pulsar and BookKeeper take.

use std::{net::Ipv6Addr, time::Duration};

use super::{Config, Declaration, declarations, value::Value};

const MAX_SERVERS: usize = 64;
const DEFAULT_PORT: u16 = 2181;
/// The layouts of ledger paths that are ours. `null` means "as stored".
const LEDGER_SCHEMES: [&str; 3] = ["zk://", "zk+null://", "zk+hierarchical://"];

/// Some servers, and a place in their tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZooKeeperUrl {
    /// `host:port,host:port`.
    pub servers: String,
    /// Empty for the top.
    pub root: String,
    /// Written as for Pulsar, so that BookKeeper's tree is a level further down.
    is_above_ledgers: bool,
}

impl Value for ZooKeeperUrl {
    fn parse(text: &str) -> Result<Self, String> {
        let wrapped = text.strip_prefix("metadata-store:");
        let text = wrapped.unwrap_or(text);
        let mut schemes = LEDGER_SCHEMES.iter().chain(&["zk:"]);
        let rest = schemes.find_map(|it| text.strip_prefix(it)).unwrap_or(text);
        let (servers, root) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let servers = Option::<Vec<_>>::from_iter(servers.split([',', ';']).map(server));
        let root = root.trim_end_matches('/');
        let is_plain = |part: &str| !matches!(part, "" | "." | "..") && part.is_ascii();
        match servers {
            Some(servers)
                if servers.len() <= MAX_SERVERS && root.split('/').skip(1).all(is_plain) =>
            {
                Ok(Self {
                    servers: servers.join(","),
                    root: root.to_owned(),
                    is_above_ledgers: wrapped.is_some(),
                })
            }
            _ => Err(format!(
                "zk:HOST:PORT,HOST:PORT/CHROOT with up to {MAX_SERVERS} servers; Geminga supports \
                 ZooKeeper with hierarchical ledger paths, and not etcd, Oxia or RocksDB"
            )),
        }
    }
}

fn server(text: &str) -> Option<String> {
    let text = text.trim();
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|&it: &u16| it != 0)?),
        None => (text, DEFAULT_PORT),
    };
    let is_host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !host.contains(':') && super::listeners::Host::parse(host).is_ok(),
    };
    is_host.then(|| format!("{host}:{port}"))
}

impl ZooKeeperUrl {
    #[cfg(test)]
    pub fn of(text: &str) -> Self {
        Self::parse(text).unwrap()
    }

    fn below(&self, path: &str) -> Self {
        Self {
            root: format!("{}/{}", self.root, path.trim_matches('/')),
            ..self.clone()
        }
    }
}

impl Config {
    /// The first that only a cluster can honour, with its value and origin.
    pub fn cluster_setting(&self) -> Option<String> {
        let is_for_cluster =
            |it: &&Declaration| it.type_name.contains("ZooKeeperUrl") || it.key == "bookiePort";
        let found = declarations()
            .filter(is_for_cluster)
            .find(|it| self.origin(it).is_some());
        found.map(|it| self.describe(it.key))
    }

    pub fn session_timeout(&self) -> Duration {
        let older = u64::try_from(self.metadata.older_session_timeout_ms).ok();
        let millis = older.filter(|&it| it > 0);
        Duration::from_millis(millis.unwrap_or(self.metadata.session_timeout_ms.into()))
    }

    /// Where Pulsar's tree is.
    pub fn metadata_store(&self) -> Option<&ZooKeeperUrl> {
        (self.metadata.url.as_ref()).or(self.metadata.older_url.as_ref())
    }

    /// Where clusters, tenants and namespaces are, if that is elsewhere.
    pub fn configuration_store(&self) -> Option<&ZooKeeperUrl> {
        let own = &self.metadata;
        let urls = [
            &own.configuration_url,
            &own.older_configuration_url,
            &own.oldest_configuration_url,
        ];
        let url = urls.into_iter().flatten().next();
        url.filter(|&it| Some(it) != self.metadata_store())
    }

    /// Where BookKeeper's tree is.
    pub fn ledger_store(&self) -> Option<ZooKeeperUrl> {
        let own = &self.metadata;
        match own.ledgers_url.as_ref().or(own.bookie_url.as_ref()) {
            Some(url) if url.is_above_ledgers || url.root.is_empty() => Some(url.below("ledgers")),
            Some(url) => Some(url.clone()),
            None => (own.older_bookie_url.as_ref().or(self.metadata_store()))
                .map(|it| it.below(&own.ledgers_root)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(settings: &[(&str, &str)]) -> Config {
        Config::default().with(|config| {
            for (key, value) in settings {
                config.set(key, value).unwrap().unwrap();
            }
        })
    }

    #[test]
    fn every_spelling_of_an_address_is_read() {
        for (text, servers, root) in [
            ("zk:a:1,b:2/x/y", "a:1,b:2", "/x/y"),
            ("zk://a:1;b:2/", "a:1,b:2", ""),
            ("a, 10.0.0.1:3", "a:2181,10.0.0.1:3", ""),
            ("zk:[::1]:4,[::2]", "[::1]:4,[::2]:2181", ""),
        ] {
            let url = ZooKeeperUrl::parse(text).unwrap();
            assert_eq!((&*url.servers, &*url.root), (servers, root));
        }
        for text in [
            "zk:",
            "oxia://a:6648/x",
            "etcd:http://a:1",
            "rocksdb://data",
            "zk+flat://a/l",
            "zk:a:0",
            "zk:a/x//y",
        ] {
            assert!(ZooKeeperUrl::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn ledgers_are_where_bookkeeper_would_look() {
        let main = ("metadataStoreUrl", "zk:a:1/p");
        for (setting, place) in [
            (main, "a:1/p/ledgers"),
            (
                ("bookkeeperMetadataServiceUri", "zk+hierarchical://b:1/l"),
                "b:1/l",
            ),
            (
                ("metadataServiceUri", "metadata-store:zk:b:1/q"),
                "b:1/q/ledgers",
            ),
            (("zkServers", "c:1"), "c:1/ledgers"),
            (("zkLedgersRootPath", "/l/m"), "a:1/p/l/m"),
        ] {
            let url = config(&[main, setting]).ledger_store().unwrap();
            assert_eq!(url.servers + &url.root, place);
        }
    }
}
