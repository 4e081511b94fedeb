//! A cluster of child processes, which keep their ports and folders across restarts.

// Each test uses its own part of this module.
#![allow(dead_code)]

use std::{process::Command, thread};

use serde_json::Value;
use ureq::http::Uri;

use crate::support::{
    Broker, Response, Setup, full_name, geminga,
    java::{ZooKeeper, free_port},
    wait_for, wait_until,
};

/// Long enough for a loaded machine, and short enough to wait out.
pub const SESSION_TIMEOUT_MS: u32 = 4000;

pub struct Cluster {
    /// `host:port/root` in ZooKeeper.
    pub root: String,
    pub nodes: Vec<Broker>,
    settings: Vec<(String, String)>,
}

impl Cluster {
    /// With no node yet, on the shared ZooKeeper.
    pub fn new() -> Self {
        Self::on(ZooKeeper::shared().fresh_root())
    }

    pub fn on(root: String) -> Self {
        let (nodes, settings) = Default::default();
        let url = format!("zk:{root}");
        (Self {
            root,
            nodes,
            settings,
        })
        .set("metadataStoreUrl", url)
        .set("metadataStoreSessionTimeoutMillis", SESSION_TIMEOUT_MS)
        // Or other tests' load would decide where bundles go.
        .set("loadBalancerCPUResourceWeight", 0)
    }

    /// For the nodes that start later.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.push((key.into(), value.to_string()));
        self
    }

    /// Starts this many nodes at once, each with a broker and a bookie.
    pub fn start(self, count: usize) -> Self {
        self.start_as(&["broker"], count)
    }

    /// Returns once each broker knows of the others.
    pub fn start_as(mut self, words: &'static [&'static str], count: usize) -> Self {
        let setups = Vec::from_iter((0..count).map(|_| self.setup(words)));
        let starts = Vec::from_iter(setups.into_iter().map(|it| thread::spawn(|| it.start())));
        self.nodes
            .extend(starts.into_iter().map(|it| it.join().unwrap()));
        let brokers = || self.nodes.iter().filter(|it| it.is_broker());
        let is_open = self
            .settings
            .iter()
            .all(|it| it.0 != "authenticationEnabled");
        for node in brokers().filter(|_| is_open) {
            let known = || {
                node.get("/admin/v2/brokers")
                    .json()
                    .as_array()
                    .unwrap()
                    .len()
            };
            wait_until("the other brokers", || known() >= brokers().count());
        }
        self
    }

    /// `words` are `["broker"]`, `["broker", "--no-bookie"]` or `["bookie"]`.
    pub fn setup(&self, words: &'static [&'static str]) -> Setup {
        let own = (Setup::default().run_as(words))
            .set("brokerServicePort", free_port())
            .set("webServicePort", free_port())
            .set("bookiePort", free_port());
        (self.settings.iter()).fold(own, |setup, (key, value)| setup.set(key, value))
    }

    /// Starts one more node, and returns its index.
    pub fn add(&mut self, words: &'static [&'static str]) -> usize {
        self.nodes.push(self.setup(words).start());
        self.nodes.len() - 1
    }

    /// A command such as `["bookies", "list"]`, aimed at this cluster.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = geminga();
        let url = format!("metadataStoreUrl=zk:{}", self.root);
        command.args(words).args(["--set", &url]);
        command
    }

    /// What the command prints.
    #[track_caller]
    pub fn run(&self, words: &[&str]) -> String {
        let run = self.command(words).output().unwrap();
        assert!(run.status.success(), "{run:?}");
        String::from_utf8(run.stdout).unwrap()
    }

    pub fn bookie_id(&self, index: usize) -> String {
        format!(
            "127.0.0.1:{}",
            self.nodes[index].setup.get("bookiePort").unwrap()
        )
    }

    /// Those that `geminga bookies list` shows in this state.
    pub fn bookies(&self, state: &str) -> Vec<String> {
        let list = self.run(&["bookies", "list"]);
        let rows = list
            .lines()
            .filter_map(|it| it.split_once(&format!("\t{state}\t")));
        rows.map(|it| it.0.to_owned()).collect()
    }

    /// Those that have entries, and the open one.
    fn ledger_stats(&self, topic: &str) -> Vec<Value> {
        let path = format!(
            "/admin/v2/{}/internalStats?metadata=true",
            full_name(topic).replace("://", "/")
        );
        let asked = self.nodes.iter().position(Broker::is_broker).unwrap();
        let stats = wait_for("the topic's ledgers", || {
            Some(self.http(asked, "GET", &path, "")).filter(|it| it.status == 200)
        });
        stats.json()["ledgers"].as_array().unwrap().clone()
    }

    pub fn ledger_ids(&self, topic: &str) -> Vec<i64> {
        Vec::from_iter(
            self.ledger_stats(topic)
                .iter()
                .filter(|it| it["entries"] != 0)
                .map(|it| it["ledgerId"].as_i64().unwrap()),
        )
    }

    /// The metadata of each, as text.
    pub fn ledgers(&self, topic: &str) -> Vec<String> {
        Vec::from_iter(
            self.ledger_stats(topic)
                .iter()
                .map(|it| it["metadata"].to_string()),
        )
    }

    pub fn wait_until_no_ledger_names(&self, topic: &str, bookie: &str) {
        wait_until(&format!("{bookie} to be replaced"), || {
            self.ledgers(topic).iter().all(|it| !it.contains(bookie))
        });
    }

    /// Asks one node, and follows its redirects.
    #[track_caller]
    pub fn http(&self, index: usize, method: &str, path: &str, body: &str) -> Response {
        let (mut node, mut path) = (&self.nodes[index], path.to_owned());
        for _ in 0..10 {
            let reply = node.http(method, &path, body);
            if reply.status != 307 {
                return reply;
            }
            let location: Uri = reply.headers["location"].to_str().unwrap().parse().unwrap();
            let named = |it: &&Broker| Some(it.web.port()) == location.port_u16();
            node = self.nodes.iter().find(named).expect("a redirect to a node");
            path = location.path_and_query().unwrap().to_string();
        }
        panic!("the redirects of {path} do not end");
    }

    /// The index of the running node that serves the topic, once there is one.
    pub fn owner_index(&self, topic: &str) -> usize {
        let path = format!("/lookup/v2/topic/{}", full_name(topic).replace("://", "/"));
        let running = || (self.nodes.iter().enumerate()).filter(|(_, it)| it.is_broker());
        wait_for(&format!("an owner of {topic}"), || {
            let reply = self.http(running().next()?.0, "GET", &path, "");
            let found: Value = serde_json::from_str(&reply.body).ok()?;
            let port = found["brokerUrl"].as_str()?.rsplit_once(':')?.1.parse();
            let owner = running().find(|(_, it)| Ok(it.address.port()) == port);
            owner.map(|(index, _)| index)
        })
    }

    pub fn broker_id(&self, index: usize) -> String {
        self.nodes[index].web.to_string()
    }

    /// Asks the first running broker, and follows its redirects.
    #[track_caller]
    pub fn ask(&self, method: &str, path: &str, body: &str) -> Response {
        self.http(
            self.nodes.iter().position(Broker::is_broker).unwrap(),
            method,
            path,
            body,
        )
    }

    /// The bundles of a namespace that a node serves.
    pub fn bundles_of(&self, index: usize, namespace: &str) -> Vec<String> {
        let path = format!(
            "/admin/v2/brokers/standalone/{}/ownedNamespaces",
            self.broker_id(index)
        );
        let owned = self.ask("GET", &path, "").json();
        let names = owned.as_object().unwrap().keys();
        names
            .filter_map(|it| Some(it.strip_prefix(namespace)?.strip_prefix('/')?.to_owned()))
            .collect()
    }

    /// Hands the topic's bundle to this node.
    pub fn move_topic(&self, topic: &str, to: usize) {
        let name = full_name(topic).replace("://", "/");
        let bundle = self
            .ask("GET", &format!("/lookup/v2/topic/{name}/bundle"), "")
            .body;
        let namespace = name.split_once('/').unwrap().1.rsplit_once('/').unwrap().0;
        let path = format!(
            "/admin/v2/namespaces/{namespace}/{bundle}/unload?destinationBroker={}",
            self.broker_id(to)
        );
        // A broker that has just started is not yet known to all.
        wait_until("the move", || {
            self.ask("PUT", &path, "").status == 204 && self.owner_index(topic) == to
        });
    }

    /// Also those of cursors.
    pub fn wait_until_all_ledgers_are_healed(&self) {
        wait_until("no marks", || {
            self.run(&["bookies", "under-replicated"]).is_empty()
        });
    }

    pub fn owner(&self, topic: &str) -> &Broker {
        &self.nodes[self.owner_index(topic)]
    }
}
