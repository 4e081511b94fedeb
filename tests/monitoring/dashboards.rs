//! The series that Pulsar's public dashboards ask a broker and its bookies for.
//! `docs/monitoring.md` names the panels that stay empty, whose series are not listed here.

use crate::{page::Page, series::traffic, transactions};

type Labels = &'static [(&'static str, &'static str)];

const NAMESPACE: (&str, &str) = ("namespace", "public/default");
const TOPIC: (&str, &str) = ("topic", "persistent://public/default/a");
const SUCCESS: (&str, &str) = ("success", "true");

/// The labels that panels select or group by, the start of some names, and their ends.
#[rustfmt::skip]
const NEEDED: &[(Labels, &str, &str)] = &[
    (&[], "pulsar_", "version_info"),
    (&[], "pulsar_ml_cache_", "hits_rate hits_throughput misses_rate misses_throughput used_size evictions"),
    (&[NAMESPACE], "pulsar_", "topics_count"),
    (&[NAMESPACE, TOPIC], "pulsar_", "producers_count subscriptions_count consumers_count msg_backlog
        rate_in rate_out throughput_in throughput_out"),
    (&[NAMESPACE, TOPIC], "pulsar_storage_", "size backlog_size backlog_quota_limit write_rate read_rate"),
    (&[NAMESPACE, TOPIC], "pulsar_storage_write_latency_", "count overflow
        le_0_5 le_1 le_5 le_10 le_20 le_50 le_100 le_200 le_1000"),
    (&[NAMESPACE, TOPIC], "pulsar_entry_size_", "overflow
        le_128 le_512 le_1_kb le_2_kb le_4_kb le_16_kb le_100_kb le_1_mb"),
    (&[NAMESPACE, TOPIC, ("subscription", "busy")], "pulsar_subscription_",
        "back_log delayed msg_rate_out msg_throughput_out"),
    (&[("coordinator_id", "0")], "pulsar_txn_",
        "active_count created_count committed_count aborted_count timeout_count"),
    (&[], "bookie_", "SERVER_STATUS READ_BYTES WRITE_BYTES ledger_writable_dirs ledgers_count
        read_cache_size write_cache_size journal_JOURNAL_QUEUE_SIZE
        DELETED_LEDGER_COUNT MAJOR_COMPACTION_COUNT MINOR_COMPACTION_COUNT
        RECLAIMED_COMPACTION_SPACE_BYTES RECLAIMED_DELETION_SPACE_BYTES"),
    (&[], "bookie_storage_", "ledgers_count read_cache_size write_cache_size"),
    (&[SUCCESS], "bookie_read_cache_", "hits_count misses_count"),
    (&[SUCCESS], "bookie_journal_JOURNAL_", "ADD_ENTRY_count SYNC_count QUEUE_LATENCY"),
    (&[SUCCESS, ("quantile", "1.0")], "bookie_journal_JOURNAL_", "ADD_ENTRY SYNC"),
    (&[], "bookkeeper_server_", "ADD_ENTRY_IN_PROGRESS READ_ENTRY_IN_PROGRESS READ_ENTRY_BLOCKED"),
    (&[SUCCESS], "bookkeeper_server_",
        "ADD_ENTRY_count ADD_ENTRY_REQUEST_count READ_ENTRY_count READ_ENTRY_REQUEST_count"),
    (&[SUCCESS, ("quantile", "0.99")], "bookkeeper_server_",
        "ADD_ENTRY ADD_ENTRY_REQUEST READ_ENTRY READ_ENTRY_REQUEST"),
];

#[test]
fn every_series_that_the_panels_need_is_on_the_page() {
    let broker = transactions::enabled().start();
    let _clients = traffic(&broker);
    let page = Page::of(&broker);
    let mut missing = Vec::new();
    for &(labels, start, ends) in NEEDED {
        let names = ends.split_whitespace().map(|end| format!("{start}{end}"));
        missing.extend(names.filter(|name| page.all(name, labels).is_empty()));
    }
    assert!(missing.is_empty(), "{missing:?}");
}
