use super::{Config, Sources, declarations, unsupported};

fn load(
    file: &str,
    environment: &[(&str, &str)],
    overrides: &[&str],
) -> Result<(Config, Vec<String>), String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.conf");
    std::fs::write(&path, file).unwrap();
    let sources = Sources {
        file: Some(&path),
        environment: environment
            .iter()
            .map(|&(k, v)| (k.into(), v.into()))
            .collect(),
        overrides: &overrides
            .iter()
            .map(|&pair| pair.to_owned())
            .collect::<Vec<_>>(),
    };
    let prefix = format!("{}/", folder.path().display());
    let loaded = sources.load().map(|it| (it.config, it.warnings));
    loaded.map_err(|error| error.to_string().replace(&prefix, ""))
}

#[test]
fn later_sources_win_and_an_empty_value_is_the_default() {
    let (config, warnings) = load(
        "clusterName=file\nwebServicePort=1\nbrokerServicePort=bad\nmaxMessageSize=2048\n\
             authenticationEnabled=true\nmanagedLedgerCacheSizeMB=",
        &[
            ("PULSAR_PREFIX_webServicePort", "2"),
            ("PULSAR_PREFIX_brokerServicePort", "3"),
            ("clusterName", "unprefixed"),
        ],
        &[
            "brokerServicePort=4",
            "maxMessageSize=",
            "authenticationEnabled=false",
        ],
    )
    .unwrap();
    let default = Config::default();
    assert_eq!(config.network.cluster_name, "file");
    assert_eq!(
        (
            config.network.web_service_port,
            config.network.broker_service_port
        ),
        (Some(2), Some(4))
    );
    assert_eq!(
        config.messaging.max_message_size,
        default.messaging.max_message_size
    );
    assert_eq!(
        config.ledgers.managed_ledger_cache_size_mb,
        default.ledgers.managed_ledger_cache_size_mb
    );
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn a_bad_value_is_named_with_its_origin_and_what_was_expected() {
    assert_eq!(
        load("\nwebServicePort=80\\n80", &[], &[]).unwrap_err(),
        "webServicePort=80\\n80 (a.conf line 2): expected a whole number from 0 to 65535"
    );
    assert_eq!(
        load("", &[("PULSAR_PREFIX_defaultNumPartitions", "0")], &[]).unwrap_err(),
        "defaultNumPartitions=0 (variable PULSAR_PREFIX_defaultNumPartitions): \
             expected from 1 to 10000"
    );
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    for (overrides, complaint) in [
        (&["brokerPort"][..], "expected KEY=VALUE"),
        (&["brokerServcePort=1"], "did you mean brokerServicePort?"),
        (&["colour=red"], "--set colour: unknown setting; `geminga"),
        (
            &["authenticationEnabled=TRUE"],
            "needs authenticationProviders",
        ),
        (
            &["authorizationEnabled=true"],
            "needs authenticationEnabled",
        ),
        (
            &["authenticationProviders=a.Sasl"],
            "not support \"a.Sasl\"",
        ),
        (
            &["authorizationProvider=a.B"],
            "other authorization providers",
        ),
        (&["tlsAllowInsecureConnection=true"], "unverified client"),
        (&["tlsEnabled=true"], "needs brokerServicePortTls"),
        (&["webServicePortTls=8080"], "differ from webServicePort"),
        (
            &["advertisedListeners=pulsar://a:1"],
            "name:scheme://host:port",
        ),
        (
            &["advertisedListeners=a:http://a:1,a:http://b:1"],
            "two http",
        ),
        (
            &["bindAddresses=a:pulsar://127.0.0.1:1"],
            "no listener \"a\"",
        ),
        (
            &[
                "advertisedListeners=a:pulsar://a:1",
                "internalListenerName=b",
            ],
            "no listener \"b\"",
        ),
        (
            &["metadataStoreUrl=oxia://a:6648"],
            "not etcd, Oxia or RocksDB",
        ),
        (&["journalSyncData=maybe"], "true or false"),
        (&["clusterName=a/b"], "clusterName=a/b (--set)"),
        (&["advertisedAddress=a:6650"], "without scheme or port"),
        (
            &["webServicePort=6650"],
            "brokerServicePort=6650 (the default)",
        ),
        (&["diskUsageThreshold=NaN"], "from 0.001 to 0.999"),
        (&["diskUsageThreshold=0.5"], "diskUsageWarnThreshold=0.90"),
        (
            &["managedLedgerMaxLedgerRolloverTimeMinutes=9"],
            "MinLedger",
        ),
        (&["managedLedgerDefaultAckQuorum=0"], "at least 1"),
        (
            &[
                "managedLedgerDefaultAckQuorum=2",
                "managedLedgerDefaultWriteQuorum=1",
            ],
            "above managedLedgerDefaultWriteQuorum=1",
        ),
        (
            &[
                "managedLedgerDefaultWriteQuorum=3",
                "managedLedgerDefaultEnsembleSize=2",
            ],
            "above managedLedgerDefaultEnsembleSize=2",
        ),
    ] {
        let error = load("", &[], overrides).unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn a_file_written_for_pulsar_loads_with_its_typos_pointed_out() {
    let mut file: String = (0..20).map(|n| format!("aTuningKey{n}=1\n")).collect();
    file += "webServcePort=1\njournalSyncData=false\nbacklogQuotaDefaultLimitGB=10\n\
                 tlsEnabled=false\nmetadataStoreUrl=\nbacklogQuotaDefaultLimitSecond=-1\n\
                 bindAddress=localhost\ndiskUsageThreshold=0.99f";
    let (config, warnings) = load(&file, &[], &[]).unwrap();
    assert!(config.network.bind_address.is_loopback());
    assert_eq!(config.bookie.disk_usage_threshold, 0.99);
    let [sync, unknown] = &warnings[..] else {
        panic!("{warnings:?}");
    };
    assert!(sync.contains("line 22) is overridden"), "{sync}");
    let start = "ignoring 21 unknown settings, such as \
                 webServcePort (did you mean webServicePort?), aTuningKey0,";
    assert!(unknown.starts_with(start), "{unknown}");
}

#[test]
fn no_key_is_both_supported_and_refused() {
    for declared in declarations() {
        assert!(
            !unsupported::keys().any(|key| key == declared.key),
            "{}",
            declared.key
        );
    }
}
