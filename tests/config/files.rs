//! Files as people save them, through `geminga config` and a real start.

use std::{fs, process::Stdio};

use serde_json::json;

use crate::{
    read,
    support::{Setup, geminga},
};

/// Values that Pulsar's files of one release or another ship with, and that could be mistaken for
/// a wish for something that Geminga lacks.
const STOCK: &str = "
clusterName=
metadataStoreUrl=
zookeeperServers=
brokerServicePortTls=6651
webServicePortTls=8443
tlsEnabled=false
tlsKeyStoreType=JKS
tlsKeyStore=
webServiceTlsProvider=Conscrypt
saslJaasClientAllowedIds=.*pulsar.*
saslJaasBrokerSectionName=Broker
authenticationRoleLoggingAnonymizer=NONE
httpMaxRequestSize=-1
httpMaxRequestHeaderSize = 8192
maxUnackedMessagesPerBroker=0
maxNumPartitionsPerPartitionedTopic=-1
subscriptionKeySharedEnable=true
schemaCompatibilityStrategy=UNDEFINED
schemaRegistryCompatibilityCheckers=org.apache.pulsar.a.Json,\\
    org.apache.pulsar.a.Avro
managedLedgerDefaultEnsembleSize=2
managedLedgerDefaultWriteQuorum=2
managedLedgerDefaultAckQuorum=2
managedLedgerMaxReadsInFlightSizeInMB=0
managedLedgerOffloadAutoTriggerSizeThresholdBytes=-1
journalSyncData=false
webSocketServiceEnabled=true
topicLevelPoliciesEnabled=false
maxPendingPublishdRequestsPerConnection=1000
numIOThreads=8
loadBalancerEnabled=true
";

/// What `geminga config` prints and what it warns of, or else its complaint.
fn check(file: impl AsRef<[u8]>, flags: &[&str]) -> Result<(String, String), String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.conf"), file).unwrap();
    let mut command = geminga();
    command.current_dir(folder.path()).stdin(Stdio::null());
    command.env("PULSAR_PREFIX_keepAliveIntervalSeconds", "30");
    command.args(["config", "--config", "a.conf"]).args(flags);
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if output.status.success() {
        return Ok((out, err));
    }
    assert_eq!((output.status.code(), &*out), (Some(1), ""), "{err}");
    assert_eq!(err.lines().count(), 1, "{err}");
    Err(err)
}

#[test]
fn a_stock_file_starts_with_the_copies_that_it_asks_for() {
    let setup = Setup::default();
    let file = setup.scratch().join("broker.conf");
    fs::write(&file, STOCK).unwrap();
    let mut command = setup.command();
    command.arg("--config").arg(file);
    let mut broker = setup.start_with(command);
    broker.producer("t").send("hello");
    let both = json!({"bookies": [{"bookieId": "bookie-0"}, {"bookieId": "bookie-1"}]});
    assert_eq!(read(&broker, "bookies/all"), both);
    let log = broker.log();
    assert_eq!(log.matches("ignoring").count(), 1, "{log}");
    assert!(
        !log.contains("unknown") && !log.contains("https://"),
        "{log}"
    );

    // Adding a bookie cannot be undone, so only the flag does it to a directory in use.
    broker.setup.change("managedLedgerDefaultEnsembleSize", 3);
    broker.restart();
    assert_eq!(read(&broker, "bookies/all"), both);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "# café\n  clusterName : west \nmaxMessageSize\t2048\nbindAddress=\n\
                superUserRoles=a,\\\n    b\\u00e9\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for file in [text.as_bytes(), windows.as_bytes(), &utf16] {
        let (printed, warnings) = check(file, &["--changed"]).unwrap();
        let expected = "clusterName=west\nsuperUserRoles=a,bé\nmaxMessageSize=2048\n";
        assert_eq!((&*printed, &*warnings), (expected, ""));
    }
}

#[test]
fn what_is_printed_loads_again_and_says_where_it_came_from() {
    let file = "statusFilePath=c:\\\\up\\nnow\nwebServicePort=1\n";
    let (printed, _) = check(file, &["--origins", "--set", "webServicePort=2"]).unwrap();
    for lines in [
        "# a.conf line 1\nstatusFilePath=c:\\\\up\\u000anow\n",
        "# --set\nwebServicePort=2\n",
        "# variable PULSAR_PREFIX_keepAliveIntervalSeconds\nkeepAliveIntervalSeconds=30\n",
        "# the default\nclusterName=standalone\n",
    ] {
        assert!(printed.contains(lines), "{lines} in {printed}");
    }
    let plain = printed.lines().filter(|line| !line.starts_with('#'));
    let plain: String = plain.flat_map(|line| [line, "\n"]).collect();
    assert_eq!(check(&printed, &[]).unwrap(), (plain, String::new()));
}

#[test]
fn typos_get_a_suggestion_and_pulsars_own_keys_none() {
    let file = "numIOThreads=4\ndiskUsageLwmThreshold=1\nledgerStorageClass=a\n\
                maxMesageSize=2048\nPULSAR_PREFIX_clusterName=a\ncolour=red\nunset=\n";
    let (ignored, warnings) = check(file, &["--ignored"]).unwrap();
    assert_eq!(
        warnings,
        "warning: ignoring 3 of Pulsar's settings with no effect here \
         (see `geminga config --ignored`), and 3 unknown settings: \
         PULSAR_PREFIX_clusterName (did you mean clusterName?), \
         maxMesageSize (did you mean maxMessageSize?), colour\n"
    );
    assert_eq!(ignored.lines().count(), 6, "{ignored}");
    let refusal = check("", &["--set", "numIOThreads=4"]).unwrap_err();
    assert!(refusal.contains("has no effect"), "{refusal}");
}

#[test]
fn a_misspelt_security_setting_is_not_passed_over() {
    for (typo, meant) in [
        ("authenticationEnabeld", "authenticationEnabled"),
        ("authorization_enabled", "authorizationEnabled"),
        ("tokenSecretkey", "tokenSecretKey"),
    ] {
        let refusal = check(format!("{typo}=hush"), &[]).unwrap_err();
        let expected =
            format!("{typo}=(hidden) (a.conf line 1): did you mean the security setting {meant}?");
        assert!(refusal.contains(&expected), "{refusal}");
        // With no value it asks for nothing.
        let (_, warning) = check(format!("{typo}="), &[]).unwrap();
        assert!(warning.contains(meant), "{warning}");
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_all_at_once() {
    let file = "tlsEnabledWithKeyStore=true
        tlsProvider=BCJSSE
        webServiceTlsProvider=BCJSSE
        sslFactoryPlugin=com.example.Factory
        saslJaasClientAllowedIds=.*
        saslJaasBrokerSectionName=Mine
        athenzDomainNames=a
        authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderSasl
        authorizationProvider=org.apache.pulsar.broker.authorization.MultiRolesTokenAuthorizationProvider
        allowAclChangesOnNonExistentTopics=true
        maxUnackedMessagesPerBroker=5
        additionalSystemCursorNames=audit
        compactionServiceFactoryClassName=org.apache.pulsar.compaction.EventTimeCompactionServiceFactory
        brokerEntryMetadataInterceptors=org.apache.pulsar.a.Index,com.example.Mine
        retentionCheckIntervalInSeconds=0";
    let refusal = check(file, &[]).unwrap_err();
    for (line, setting) in (1..).zip(file.lines()) {
        let key = setting.trim().split('=').next().unwrap();
        assert!(refusal.contains(&format!("{key}=")), "{key}: {refusal}");
        assert!(refusal.contains(&format!("(a.conf line {line})")), "{key}");
    }
}

#[test]
fn the_files_that_settings_name_are_read_unless_skipped() {
    let file = "webServicePortTls=8443\ntlsCertificateFilePath=none.pem\ntlsKeyFilePath=none.pem";
    let refusal = check(file, &[]).unwrap_err();
    assert!(refusal.contains("FilePath"), "{refusal}");
    let (printed, _) = check(file, &["--skip-files", "--set", "webServicePort="]).unwrap();
    assert!(printed.contains("\nwebServicePort=\n"), "{printed}");
}

#[test]
fn the_files_between_nodes_are_checked_too() {
    let file = "metadataStoreUrl=zk:localhost:1\nbrokerClientTlsEnabled=true\n\
                brokerClientTrustCertsFilePath=none.pem";
    let refusal = check(file, &[]).unwrap_err();
    assert!(refusal.contains("none.pem"), "{refusal}");
}

#[test]
fn no_output_repeats_a_secret() {
    let wrapped = "tokenSecretKey=data:;base64,hush\nhushmore==\nbasicAuthConf=hush\n\
                   brokerClientAuthenticationParameters=token:hush\n";
    let (printed, warnings) = check(wrapped, &["--changed", "--origins"]).unwrap();
    assert!(printed.contains("tokenSecretKey=(hidden)\n"), "{printed}");
    for output in [
        printed,
        warnings,
        check(wrapped, &["--ignored"]).unwrap().0,
        check("tlsKeyStorePassword=hush", &[]).unwrap_err(),
        check("metadataStoreUrl=etcd://me:hush@a", &[]).unwrap_err(),
        check("", &["--set", "tokenSecretKey:hush=="]).unwrap_err(),
    ] {
        assert!(!output.contains("hush"), "{output}");
    }
}
