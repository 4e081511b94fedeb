//! The dashboard and the alerts in `conf/`, against a real Prometheus that scrapes a busy broker.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command, Output},
    time::Instant,
};

use serde_json::{Value, json};

use crate::{
    support::*,
    transactions::{self, Coordinator},
};

const DASHBOARD: &str = include_str!("../../conf/grafana-dashboard.json");
const RULES: &str = include_str!("../../conf/prometheus-alerts.yml");

/// Ends with the test.
struct Prometheus {
    child: Child,
    port: u16,
}

impl Prometheus {
    fn scraping(broker: &Broker) -> Self {
        let path = |name| broker.setup.scratch().join(name);
        // So that an alert fires as soon as its expression holds.
        let eager = RULES.lines().filter(|it| !it.trim().starts_with("for:"));
        fs::write(path("eager.yml"), Vec::from_iter(eager).join("\n")).unwrap();
        let config = json!({
            "global": { "scrape_interval": "2s", "evaluation_interval": "1s" },
            "rule_files": ["eager.yml"],
            "scrape_configs": [{ "job_name": "any", "static_configs": [{ "targets": [broker.web] }] }],
        });
        fs::write(path("prometheus.yml"), config.to_string()).unwrap();
        let child = Command::new("prometheus")
            .current_dir(broker.setup.scratch())
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"])
            .arg("--web.listen-address=127.0.0.1:0")
            .stderr(File::create(path("prometheus.log")).unwrap())
            .spawn();
        let mut server = Self {
            child: child.unwrap(),
            port: 0,
        };
        server.port = wait_for("Prometheus to listen", || {
            let log = fs::read_to_string(path("prometheus.log")).unwrap();
            assert!(server.child.try_wait().unwrap().is_none(), "{log}");
            let (_, rest) = log.split_once("\"Listening on\" address=127.0.0.1:")?;
            let port = rest.split_once(char::is_whitespace)?.0.parse().ok();
            port.filter(|_| log.contains("ready to receive"))
        });
        server
    }

    fn get(&self, path: &str, query: &str) -> Value {
        let config = ureq::Agent::config_builder().proxy(None);
        let agent = ureq::Agent::from(config.timeout_global(Some(PATIENCE)).build());
        let request = agent.get(format!("http://127.0.0.1:{}/api/v1/{path}", self.port));
        let mut body = request
            .query("query", query)
            .call()
            .expect(query)
            .into_body();
        serde_json::from_str::<Value>(&body.read_to_string().unwrap()).unwrap()["data"].take()
    }

    fn has_data(&self, query: &str) -> bool {
        let answer = self.get("query", query);
        list(&answer["result"]).any(|it| it["value"][1] != "NaN")
    }

    fn rules(&self) -> Vec<Value> {
        let answer = self.get("rules", "");
        let rules = list(&answer["groups"]).flat_map(|it| list(&it["rules"]));
        rules.cloned().collect()
    }

    fn fires(&self, alert: &str) -> bool {
        self.has_data(&format!(
            r#"ALERTS{{alertname="{alert}", alertstate="firing"}}"#
        ))
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn is_installed() -> bool {
    let runs = |program| Command::new(program).arg("--version").output().is_ok();
    let found = runs("prometheus") && runs("promtool");
    if !found {
        skip("it needs prometheus and promtool on PATH");
    }
    found
}

/// Those of its panels and its drop-downs, with every variable at "All".
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets = list(&dashboard["panels"]).flat_map(|panel| list(&panel["targets"]));
    let mut queries = Vec::from_iter(targets.map(|it| it["expr"].as_str().unwrap().to_owned()));
    assert_eq!(queries.len(), DASHBOARD.matches("\"expr\"").count());
    let variables = || list(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query");
    for variable in variables() {
        let call = variable["query"].as_str().unwrap();
        let arguments = call.strip_prefix("label_values(").unwrap();
        let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        queries.push(format!("{series} unless on ({label}) vector(0)"));
    }
    for query in &mut queries {
        *query = query.replace("$__rate_interval", "1m");
        for it in variables() {
            let name = format!("${}", it["name"].as_str().unwrap());
            *query = query.replace(&name, it["allValue"].as_str().unwrap());
        }
        assert!(!query.contains('$'), "{query}");
    }
    queries
}

fn without_threshold(rule: &Value) -> String {
    let query = rule["query"].as_str().unwrap();
    let words = Vec::from_iter(query.rsplitn(3, ' '));
    let is_threshold = words[0].parse::<f64>().is_ok() && ["<", "==", ">"].contains(&words[1]);
    assert!(is_threshold, "{query}");
    words[2].to_owned()
}

#[test]
fn every_query_has_data_and_alerts_fire() {
    if !is_installed() {
        return;
    }
    let mut broker = transactions::enabled().start();
    let namespace = "/admin/v2/namespaces/public/default";
    let quota = r#"{"limitSize": 1000000, "policy": "producer_exception"}"#;
    broker
        .post(&format!("{namespace}/backlogQuota"), quota)
        .expect(204);
    broker
        .post(
            "/admin/v2/tenants/public/storageQuota",
            r#"{"limitBytes": 1000000000}"#,
        )
        .expect(204);
    broker.create_subscription("neglected", "s");
    let mut neglected = broker.producer("neglected");
    neglected.send_many(5001);
    while broker.stats("neglected")["backlogSize"].as_u64().unwrap() < 850_000 {
        neglected.send(Outgoing::new(vec![0; 50_000]));
    }
    let mut consumer = broker.consumer(Subscribe::shared("busy", "s"));
    let (mut producer, mut coordinator) = (broker.producer("busy"), Coordinator::of(&broker));
    let mut work = || {
        let txn = coordinator.begin(&["busy"]);
        txn.send(&mut producer, "x");
        coordinator.commit(txn).unwrap();
        consumer.flow(1);
        let id = consumer.receive().id;
        consumer.ack([id]);
        broker.get(namespace).expect(200);
    };

    let prometheus = Prometheus::scraping(&broker);
    let rules = prometheus.rules();
    assert_eq!(rules.len(), RULES.matches("- alert:").count());
    let mut empty = dashboard_queries();
    empty.extend(rules.iter().map(without_threshold));
    assert!(empty.len() > rules.len() + 30);
    let start = Instant::now();
    wait_until("every query to have data", || {
        work();
        empty.retain(|query| !prometheus.has_data(query));
        assert!(start.elapsed() < PATIENCE, "no data for {empty:#?}");
        empty.is_empty()
    });
    assert!(!prometheus.has_data("pulsar_no_such_series"));

    for alert in ["BacklogLarge", "BacklogWithoutConsumer", "BacklogNearQuota"] {
        wait_until(alert, || prometheus.fires(&format!("Geminga{alert}")));
    }
    for alert in [
        "BacklogVeryLarge",
        "BookieStopped",
        "DataDamaged",
        "MetadataFailing",
    ] {
        assert!(!prometheus.fires(&format!("Geminga{alert}")), "{alert}");
    }
    wait_until("the broker to be up", || !prometheus.fires("GemingaDown"));
    broker.kill();
    wait_until("GemingaDown", || prometheus.fires("GemingaDown"));
    wait_until("every rule to be evaluated without an error", || {
        prometheus.rules().iter().all(|rule| rule["health"] == "ok")
    });
}

fn promtool(arguments: &[&str], input: &Path) -> Output {
    let mut command = Command::new("promtool");
    let command = command.args(arguments).stdin(File::open(input).unwrap());
    command.output().unwrap()
}

#[test]
fn promtool_reads_the_page_and_the_rules() {
    if !is_installed() {
        return;
    }
    let broker = transactions::enabled()
        .set("exposeConsumerLevelMetricsInPrometheus", true)
        .set("exposeProducerLevelMetricsInPrometheus", true)
        .set("exposeBundlesMetricsInPrometheus", true)
        .start();
    let _clients = crate::series::traffic(&broker);
    let _odd = broker.consumer(Subscribe::shared("\"\\é", "}\",").named("\n\r\t\\\""));
    let file = broker.setup.scratch().join("file");
    // 3 is for remarks on style alone, which Pulsar's names draw.
    let parses = |page: &str| {
        fs::write(&file, page).unwrap();
        let output = promtool(&["check", "metrics"], &file);
        (matches!(output.status.code(), Some(0 | 3)), output)
    };
    let page = broker.get("/metrics").body;
    let (is_valid, output) = parses(&page);
    assert!(is_valid, "{output:?}");
    assert!(!parses(&(page + "broken{a=\"\n")).0);

    fs::write(&file, RULES).unwrap();
    let output = promtool(&["check", "rules", file.to_str().unwrap()], &file);
    assert!(output.status.success(), "{output:?}");
}
