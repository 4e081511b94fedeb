use std::fs;

use rustls::version::{TLS12, TLS13};

use crate::{
    client::{hello, http, log_in},
    keys::{Authority, openssl, providers, secured, with_tls},
    support::{Setup, wait_until},
    tls::Tunnel,
};

#[test]
fn changed_files_are_served_without_a_restart_and_bad_ones_are_not() {
    let (setup, old) = with_tls(Setup::default());
    let new = Authority::new(&setup, "new");
    new.issue("localhost");
    let broker = setup.set("tlsCertRefreshCheckDurationSec", 1).start();
    let [trusts_old, trusts_new] = [&old, &new].map(|it| Tunnel::to(&broker, it, None));
    let mut established = log_in(trusts_old.address, hello("none", "")).unwrap();
    let chain = fs::read(new.file("localhost.pem")).unwrap();
    for (written, complaint) in [
        (
            &chain[..chain.len() / 2],
            "tlsCertificateFilePath: expected certificates",
        ),
        (&chain[..], "tlsKeyFilePath: this is not the key"),
    ] {
        fs::write(old.file("localhost.pem"), written).unwrap();
        wait_until("both ports to complain", || {
            assert_eq!(trusts_old.gets_through(), [true; 2]);
            broker.log().matches(complaint).count() == 2
        });
    }
    assert_eq!(trusts_new.gets_through(), [false; 2]);
    fs::copy(new.file("localhost.key"), old.file("localhost.key")).unwrap();
    wait_until("the new certificate", || {
        trusts_new.gets_through() == [true; 2]
    });
    // It remembers no session.
    assert_eq!(Tunnel::to(&broker, &old, None).gets_through(), [false; 2]);
    established.ping();
}

#[test]
fn a_changed_trust_store_counts_even_against_a_session_that_could_be_resumed() {
    let (setup, authority) = with_tls(Setup::default());
    let other = Authority::new(&setup, "other");
    let trust = setup.scratch().join("trust");
    fs::copy(authority.file("ca.pem"), &trust).unwrap();
    let broker = setup
        .set("tlsTrustCertsFilePath", trust.display())
        .set("tlsRequireTrustedClientCertOnConnect", true)
        .set("tlsCertRefreshCheckDurationSec", 0)
        .start();
    let clients = [&authority, &other].map(|it| it.issue("client"));
    let clients = clients.map(|identity| Tunnel::to(&broker, &authority, Some(&identity)));
    let admitted = || clients.each_ref().map(Tunnel::gets_through);
    assert_eq!(admitted(), [[true; 2], [false; 2]]);
    fs::copy(other.file("ca.pem"), &trust).unwrap();
    assert_eq!(admitted(), [[false; 2], [true; 2]]);
}

#[test]
fn a_version_1_certificate_counts_only_if_it_is_trusted_current_and_the_clients_own() {
    let (setup, authority) = with_tls(secured());
    // It has the trusted authority's name, and another key.
    let elsewhere = Setup::default();
    let forger = Authority::new(&elsewhere, "authority");
    let broker = setup
        .set("authenticationProviders", providers(&["Tls"]))
        .start();
    // OpenSSL makes version 3 even without extensions from its release 3.2 on.
    let good = authority.issue_with("root", "-days 1");
    let text = openssl(&authority.folder, "x509 -in root.pem -noout -text");
    if !String::from_utf8_lossy(&text).contains("Version: 1") {
        return crate::support::skip("this openssl makes no certificates of version 1");
    }
    let expired = authority.issue_with("other", "-days -1");
    let forged = forger.issue_with("root", "-days 1");
    let stolen = authority.issue("thief");
    fs::copy(format!("{good}.pem"), format!("{stolen}.pem")).unwrap();
    for version in [&TLS12, &TLS13] {
        for (identity, status) in [(&good, 200), (&expired, 0), (&forged, 0), (&stolen, 0)] {
            let tunnel = Tunnel::new(&broker.log(), &authority, Some(identity), version);
            let answer = http(tunnel.web, "GET /admin/v2/tenants", "", "");
            assert_eq!(answer.0, status, "{identity} {version:?}");
            assert_eq!(
                log_in(tunnel.address, hello("tls", "")).is_ok(),
                status == 200
            );
        }
    }
}
