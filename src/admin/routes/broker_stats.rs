//! `/admin/v2/broker-stats`: the figures of all loaded topics, and of the broker itself.

use std::collections::BTreeMap;

use axum::{Json, extract::State, http::Method, response::Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    admin::{
        error::{Refusal, Reply},
        extract::NamespacePath,
        metrics::{
            groups::{self, Group},
            process::{STARTED_MS, Usage},
            recorder, streaming,
            survey::{self, Overview},
            totals::{Totals, ratio},
        },
        permission::Need,
        stats::{self, Detail},
        table::Routes,
    },
    broker::{Broker, stats::TopicStats, topic::internals::Internals},
    managed_ledger::LedgerOp,
    names::NamespaceName,
};

const ROOT: &str = "/admin/v2/broker-stats";
/// Pulsar's value for a usage or a limit that it cannot measure.
const UNKNOWN: f64 = -1.0;
const MEGABYTE: f64 = (1 << 20) as f64;

pub fn add(routes: &mut Routes) {
    let path = |end| format!("{ROOT}/{end}");
    let need = Need::SuperUser;
    routes.at(path("topics")).get(need, topics);
    routes.at(path("destinations")).get(need, topics);
    routes.at(path("metrics")).get(need, metrics);
    routes.at(path("load-report")).get(need, load_report);
    routes.at(path("bookieops")).get(need, ledger_operations);
    routes
        .at(path("broker-resource-availability/{tenant}/{namespace}"))
        .get(need, availability);
    for (end, what) in [
        ("mbeans", "MBeans, as it runs on no JVM; see /metrics"),
        (
            "allocator-stats/{allocator}",
            "statistics of Netty's allocators, as it runs on no JVM; see /metrics",
        ),
    ] {
        routes.at(path(end)).refuse(&[Method::GET], need, what);
    }
}

/// Writes objects nested by namespace, bundle and domain, given their topics in that order.
#[derive(Default)]
struct Nesting(Option<[String; 3]>);

impl Nesting {
    /// The text that leads from the topic before, if any, to a topic at `place`.
    fn enter(&mut self, place: [String; 3]) -> String {
        let (kept, mut text) = match &self.0 {
            None => (0, String::new()),
            Some(last) => {
                let kept = last.iter().zip(&place).take_while(|(a, b)| a == b).count();
                (kept, "}".repeat(place.len() - kept) + ",")
            }
        };
        for (depth, key) in place.iter().enumerate().skip(kept) {
            // Pulsar has this key in every bundle, and its readers count on that.
            if depth == 2 && kept < 2 && key != "persistent" {
                text.push_str(r#""persistent":{},"#);
            }
            text += &format!("{}:{{", json!(key));
        }
        self.0 = Some(place);
        text
    }

    fn end(&self) -> String {
        "}".repeat(self.0.as_ref().map_or(0, |place| place.len()) + 1)
    }
}

async fn topics(State(broker): State<Broker>) -> Result<Response, Refusal> {
    let mut loaded = survey::loaded(&broker);
    survey::place_in_bundles(&broker, &mut loaded).await?;
    let mut nesting = Nesting::default();
    let reports = survey::detailed_reports(loaded).map(Some);
    let parts = reports.chain(stream::iter([None])).map(move |report| {
        let Some((topic, stats, internals)) = report else {
            return nesting.end();
        };
        let (name, Some(bundle), Some(stats)) = (topic.name, topic.bundle, stats) else {
            return String::new();
        };
        let (namespace, domain) = (name.namespace().to_string(), name.domain().as_str());
        let lead = nesting.enter([namespace, bundle.to_string(), domain.to_owned()]);
        format!(
            "{lead}{}:{}",
            json!(name.to_string()),
            shown(&broker, &stats, internals.as_ref())
        )
    });
    let parts = stream::iter(["{".to_owned()]).chain(parts);
    Ok(streaming::respond("application/json", parts.boxed()))
}

/// A topic's statistics, with the names that Pulsar has only here.
fn shown(broker: &Broker, stats: &TopicStats, internals: Option<&Internals>) -> Value {
    let mut shown = stats::topic(stats, broker.id(), Detail::FULL);
    if !broker.config().monitoring.publisher_stats {
        shown["publishers"] = json!([]);
    }
    shown["producerCount"] = stats.producers.len().into();
    shown["msgInCount"] = stats.published.messages.into();
    shown["bytesInCount"] = stats.published.bytes.into();
    shown["msgOutCount"] = stats.delivered.messages.into();
    shown["bytesOutCount"] = stats.delivered.bytes.into();
    let Some(internals) = internals else {
        return shown;
    };
    shown["pendingAddEntriesCount"] = json!(internals.log.entries_pending);
    for (name, cursor) in &internals.cursors {
        if let Some(it) = shown["subscriptions"].get_mut(name.as_str()) {
            // Pulsar counts the read position itself.
            it["numberOfEntriesSinceFirstNotAckedMessage"] = json!(cursor.entries_passed + 1);
            it["totalNonContiguousDeletedMessagesRange"] = json!(cursor.acknowledged.runs());
        }
    }
    shown
}

async fn metrics(State(broker): State<Broker>) -> Response {
    let list = stream::once(async move {
        let overview = Overview::take(survey::loaded(&broker), false, |_, _, _| {}).await;
        let usage = Usage::read().await;
        let all = groups::all(&broker, &overview, usage, true)
            .chain((overview.namespaces.iter()).map(|(name, it)| namespace_group(name, it)))
            .chain([connections(&broker)]);
        let shown = Vec::from_iter(all.map(|group| group.to_json().to_string()));
        format!("[{}]", shown.join(","))
    });
    streaming::respond("application/json", list.boxed())
}

fn namespace_group(name: &NamespaceName, it: &Totals) -> Group {
    let mut group = Group {
        dimensions: vec![("namespace", name.to_string())],
        values: vec![
            ("brk_in_rate", it.rate_in),
            ("brk_in_tp_rate", it.throughput_in),
            ("brk_out_rate", it.rate_out),
            ("brk_out_tp_rate", it.throughput_out),
            ("brk_storage_size", it.logical_bytes),
            ("brk_no_of_producers", it.producers),
            ("brk_no_of_subscriptions", it.subscriptions),
            ("brk_no_of_consumers", it.consumers),
            ("brk_msg_backlog", it.backlog),
        ],
        ..Group::default()
    };
    let names = [
        "brk_AddEntryLatencyBuckets",
        "brk_AddEntryLatencyBuckets_OVERFLOW",
    ];
    group.add_latencies(names, it);
    group
}

fn connections(broker: &Broker) -> Group {
    let read = |name| (name, recorder::gauge_value(name));
    Group {
        dimensions: vec![
            ("broker", groups::host(broker).into()),
            ("cluster", broker.config().network.cluster_name.clone()),
            ("metric", "broker_connection".into()),
        ],
        values: recorder::CONNECTION_SERIES.map(read).into(),
        ..Group::default()
    }
}

/// The usage and limit of the CPU in percent of one core, and of memory in megabytes.
async fn resources() -> [[f64; 2]; 2] {
    Usage::read().await.map_or([[UNKNOWN; 2]; 2], |it| {
        let memory = [it.resident_bytes, it.memory_limit_bytes].map(|bytes| bytes / MEGABYTE);
        [[it.cpu_percent, 100.0 * it.cores], memory]
    })
}

fn resource([usage, limit]: [f64; 2]) -> Value {
    json!({ "usage": usage, "limit": limit })
}

fn traffic(it: &Totals) -> Value {
    json!({
        "msgRateIn": it.rate_in,
        "msgRateOut": it.rate_out,
        "msgThroughputIn": it.throughput_in,
        "msgThroughputOut": it.throughput_out,
    })
}

async fn load_report(State(broker): State<Broker>) -> Reply<Value> {
    let mut loaded = survey::loaded(&broker);
    survey::place_in_bundles(&broker, &mut loaded).await?;
    let overview = Overview::take(loaded, false, |_, _, _| {}).await;
    let bundles = overview.bundles.iter().map(|(name, it)| {
        let mut shown = traffic(it);
        shown["topics"] = json!(it.topics as u64);
        shown["producerCount"] = json!(it.producers as u64);
        shown["consumerCount"] = json!(it.consumers as u64);
        (name.as_str(), shown)
    });
    let bundles = Value::from_iter(bundles);
    let [cpu, memory] = resources().await;
    let kilobits = |bytes: f64| resource([bytes * 8.0 / 1000.0, UNKNOWN]);
    let (all, config) = (&overview.broker, broker.config());
    let mut report = json!({
        "loadReportType": "LocalBrokerData",
        "brokerVersionString": env!("CARGO_PKG_VERSION"),
        "persistentTopicsEnabled": true,
        "nonPersistentTopicsEnabled": config.messaging.enable_non_persistent_topics,
        "cpu": resource(cpu),
        "memory": resource(memory),
        "directMemory": resource([UNKNOWN; 2]),
        "bandwidthIn": kilobits(all.throughput_in),
        "bandwidthOut": kilobits(all.throughput_out),
        "msgRateIn": all.rate_in,
        "msgRateOut": all.rate_out,
        "msgThroughputIn": all.throughput_in,
        "msgThroughputOut": all.throughput_out,
        "numTopics": all.topics as u64,
        "numProducers": all.producers as u64,
        "numConsumers": all.consumers as u64,
        "numBundles": overview.bundles.len(),
        "bundles": Vec::from_iter(overview.bundles.keys()),
        "lastStats": bundles,
        "lastUpdate": broker.clock().now_ms(),
        "startTimestamp": *STARTED_MS,
    });
    let own = broker.address();
    for (key, url) in [
        ("webServiceUrl", &own.http_url),
        ("webServiceUrlTls", &own.http_url_tls),
        ("pulsarServiceUrl", &own.broker_url),
        ("pulsarServiceUrlTls", &own.broker_url_tls),
    ] {
        if !url.is_empty() {
            report[key] = json!(url);
        }
    }
    Ok(Json(report))
}

/// The brokers that could serve the namespace, under the sum of their unused percentages.
async fn availability(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
) -> Reply<Value> {
    broker.check_namespace(&namespace).await?;
    let [cpu, memory] = resources().await;
    let unused = |[usage, limit]: [f64; 2]| 100.0 * ratio(limit - usage, limit).max(0.0);
    let rank = (unused(cpu) + unused(memory)) as u64;
    let usage = json!({ "cpu": resource(cpu), "memory": resource(memory) });
    let unit =
        json!({ "resourceId": broker.id(), "availableResource": { "resourceUsage": usage } });
    Ok(Json(json!({ rank.to_string(): [unit] })))
}

async fn ledger_operations(State(broker): State<Broker>) -> Response {
    let list = stream::once(async move {
        // A topic that is still being loaded has operations too.
        let mut topics = broker.logs().pending().now();
        for (name, _) in broker.loaded() {
            if name.is_persistent() {
                topics.entry(name).or_default();
            }
        }
        let mut namespaces = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, counts) in topics {
            let topics = namespaces.entry(name.namespace().to_string()).or_default();
            topics.insert(name.to_string(), counts);
        }
        let shown = |(namespace, topics): (String, BTreeMap<String, [usize; 8]>)| {
            let topics = topics.into_iter().map(|(name, it)| (name, operations(it)));
            format!("{}:{}", json!(namespace), Value::from_iter(topics))
        };
        let shown = Vec::from_iter(namespaces.into_iter().map(shown));
        format!("{{{}}}", shown.join(","))
    });
    streaming::respond("application/json", list.boxed())
}

fn operations(counts: [usize; 8]) -> Value {
    let names = [
        ("dataLedgerOpenOp", LedgerOp::DataOpen),
        ("dataLedgerCloseOp", LedgerOp::DataClose),
        ("dataLedgerCreateOp", LedgerOp::DataCreate),
        ("dataLedgerDeleteOp", LedgerOp::DataDelete),
        ("cursorLedgerOpenOp", LedgerOp::CursorOpen),
        ("cursorLedgerCloseOp", LedgerOp::CursorClose),
        ("cursorLedgerCreateOp", LedgerOp::CursorCreate),
        ("cursorLedgerDeleteOp", LedgerOp::CursorDelete),
    ];
    Value::from_iter(names.map(|(name, op)| (name, counts[op as usize])))
}
