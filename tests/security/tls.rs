use std::{
    io::Read,
    net::{SocketAddr, TcpStream},
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsConnector;

use crate::{
    client::{bearer, hello, http, log_in, look_up, ports, produce, subscribe},
    keys::{Authority, providers, refusal, secured, token, with_tls},
    support::{
        Broker, PATIENCE, Setup,
        proto::{base_command::Type, *},
        wait_for, wire,
    },
};

/// Plain ports that lead to the broker's TLS ports.
pub struct Tunnel {
    pub address: SocketAddr,
    pub web: SocketAddr,
    _runtime: Runtime,
}

impl Tunnel {
    pub fn new(
        log: &str,
        authority: &Authority,
        identity: Option<&str>,
        version: &'static SupportedProtocolVersion,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(authority.file("ca.pem")).unwrap())
            .unwrap();
        #[expect(deprecated, reason = "ring is the provider that the broker uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[version]);
        let builder = builder.unwrap().with_root_certificates(roots);
        let config = match identity {
            Some(path) => {
                let chain = vec![CertificateDer::from_pem_file(format!("{path}.pem")).unwrap()];
                let key = PrivateKeyDer::from_pem_file(format!("{path}.key")).unwrap();
                // Unchecked, so that a test can show what an honest client would not.
                let key = provider.key_provider.load_private_key(key).unwrap();
                let identity = SingleCertAndKey::from(CertifiedKey::new(chain, key));
                builder.with_client_cert_resolver(Arc::new(identity))
            }
            None => builder.with_no_client_auth(),
        };
        let connector = TlsConnector::from(Arc::new(config));
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let [address, web] = ["pulsar+ssl", "https"].map(|scheme| {
            let (target, connector) = (ports(log, scheme)[0], connector.clone());
            let listener = runtime
                .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
                .unwrap();
            let address = listener.local_addr().unwrap();
            runtime.spawn(async move {
                while let Ok((mut near, _)) = listener.accept().await {
                    let connector = connector.clone();
                    tokio::spawn(async move {
                        let far = tokio::net::TcpStream::connect(target).await?;
                        let mut far = connector
                            .connect("localhost".try_into().unwrap(), far)
                            .await?;
                        tokio::io::copy_bidirectional(&mut near, &mut far).await
                    });
                }
            });
            address
        });
        Self {
            address,
            web,
            _runtime: runtime,
        }
    }

    pub fn to(broker: &Broker, authority: &Authority, identity: Option<&str>) -> Self {
        Self::new(&broker.log(), authority, identity, &TLS13)
    }

    pub fn gets_through(&self) -> [bool; 2] {
        [
            log_in(self.address, hello("none", "")).is_ok(),
            http(self.web, "GET /admin/v2/tenants", "", "").0 == 200,
        ]
    }
}

#[test]
fn large_messages_cross_tls_whole_and_lookups_give_its_urls() {
    let (setup, authority) = with_tls(Setup::default());
    let broker = setup.start();
    let tunnel = Tunnel::to(&broker, &authority, None);
    let mut connection = log_in(tunnel.address, hello("none", "")).unwrap();
    let url = |scheme| {
        format!(
            "{scheme}://localhost:{}",
            ports(&broker.log(), scheme)[0].port()
        )
    };
    let found = look_up(&mut connection, "t", "");
    assert_eq!(found.broker_service_url_tls(), url("pulsar+ssl"));
    assert_eq!(found.broker_service_url(), url("pulsar"));
    let (_, found) = http(
        tunnel.web,
        "GET /lookup/v2/topic/non-persistent/public/default/t",
        "",
        "",
    );
    assert_eq!(found["brokerUrlTls"], url("pulsar+ssl"));
    assert_eq!(found["httpUrlTls"], url("https"));
    let cluster = broker.get("/admin/v2/clusters/standalone").json();
    assert_eq!(cluster["brokerServiceUrlTls"], url("pulsar+ssl"));

    subscribe(&mut connection, "t").unwrap();
    produce(&mut connection, "t").unwrap();
    let payload = |number: u64| number.to_be_bytes().repeat(250_000);
    for sequence_id in 0..8 {
        let metadata = MessageMetadata {
            sequence_id,
            ..Default::default()
        };
        let body = wire::with_checksum(&wire::bare_body(&metadata, &payload(sequence_id)));
        let send = CommandSend {
            producer_id: 1,
            sequence_id,
            ..Default::default()
        };
        connection.write(&wire::frame(send, &body));
        connection.take(Type::SendReceipt);
    }
    connection.send(CommandFlow {
        consumer_id: 1,
        message_permits: 8,
    });
    for number in 0..8 {
        let (_, received) = wire::open_body(&connection.take(Type::Message).body);
        assert!(received == payload(number), "message {number}");
    }
}

#[test]
fn a_trusted_certificate_gives_its_common_name_as_the_role() {
    let (setup, authority) = with_tls(secured());
    let forged = Authority::new(&setup, "stranger").issue("root");
    let broker = setup
        .set("authenticationProviders", providers(&["Tls", "Token"]))
        .start();
    for (name, status) in [("root", 200), ("guest", 403)] {
        let tunnel = Tunnel::to(&broker, &authority, Some(&authority.issue(name)));
        assert_eq!(http(tunnel.web, "GET /admin/v2/tenants", "", "").0, status);
        let mut connection = log_in(tunnel.address, hello("tls", "")).unwrap();
        assert_eq!(
            look_up(&mut connection, "t", "").error.is_none(),
            status == 200
        );
        let with_token = http(
            tunnel.web,
            "GET /admin/v2/tenants",
            &bearer(&token("a")),
            "",
        );
        assert_eq!(with_token.0, 403, "a token counts before the certificate");
    }
    let tunnel = Tunnel::to(&broker, &authority, None);
    assert_eq!(http(tunnel.web, "GET /admin/v2/tenants", "", "").0, 401);
    for address in [tunnel.address, broker.address] {
        let why = log_in(address, hello("tls", "root")).err().unwrap();
        assert!(why.contains("no certificate"), "{why}");
    }
    let tunnel = Tunnel::to(&broker, &authority, Some(&forged));
    assert_eq!(http(tunnel.web, "GET /admin/v2/tenants", "", "").0, 0);
    assert_eq!(
        log_in(tunnel.address, hello("tls", "")).err().unwrap(),
        "closed"
    );
    broker.logged("the TLS handshake with");
}

#[test]
fn a_required_certificate_and_the_allowed_versions_are_enforced() {
    let (setup, authority) = with_tls(Setup::default());
    let broker = setup
        .set("tlsRequireTrustedClientCertOnConnect", true)
        .set("tlsProtocols", "TLSv1.3")
        .set(
            "webServiceTlsCiphers",
            "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
        )
        .start();
    let identity = authority.issue("client");
    for (identity, version, expected) in [
        (Some(&*identity), &TLS13, [true, false]),
        (Some(&*identity), &TLS12, [false, true]),
        (None, &TLS13, [false, false]),
        (None, &TLS12, [false, false]),
    ] {
        let tunnel = Tunnel::new(&broker.log(), &authority, identity, version);
        assert_eq!(tunnel.gets_through(), expected, "{identity:?} {version:?}");
    }
}

#[test]
fn a_handshake_that_never_starts_is_cut_off() {
    let broker = with_tls(Setup::default()).0.start();
    let sockets = ["pulsar+ssl", "https"]
        .map(|scheme| TcpStream::connect(ports(&broker.log(), scheme)[0]).unwrap());
    for mut socket in sockets {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn emptied_plain_ports_stay_closed() {
    struct Running(std::process::Child);
    impl Drop for Running {
        fn drop(&mut self) {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
    let (setup, authority) = with_tls(Setup::default());
    let setup = setup.set("brokerServicePort", "").set("webServicePort", "");
    let path = setup.scratch().join("log");
    let log = std::fs::File::create(&path).unwrap();
    let _running = Running(setup.command().stderr(log).spawn().unwrap());
    let log = wait_for("the ready line", || {
        std::fs::read_to_string(&path)
            .ok()
            .filter(|log| log.contains("with its data"))
    });
    assert!(
        ports(&log, "pulsar").is_empty() && ports(&log, "http").is_empty(),
        "{log}"
    );
    let tunnel = Tunnel::new(&log, &authority, None, &TLS13);
    let found = look_up(
        &mut log_in(tunnel.address, hello("none", "")).unwrap(),
        "t",
        "",
    );
    assert!(found.broker_service_url.is_none() && found.broker_service_url_tls.is_some());
}

#[test]
fn unusable_tls_settings_stop_start_up_by_name() {
    for (key, value, complaint) in [
        ("tlsCertificateFilePath", "", "needs this file"),
        ("tlsCertificateFilePath", "@absent", "cannot read"),
        ("tlsCertificateFilePath", "@ca.key", "expected certificates"),
        ("tlsKeyFilePath", "@ca.pem", "unencrypted private key"),
        ("tlsKeyFilePath", "@ca.key", "not the key of"),
        ("tlsTrustCertsFilePath", "", "cannot be verified"),
        ("tlsProtocols", "TLSv1.1", "only TLSv1.3"),
        (
            "webServiceTlsCiphers",
            "TLS_RSA_WITH_RC4_128_SHA",
            "none is",
        ),
    ] {
        let (setup, authority) = with_tls(Setup::default());
        let value = value
            .strip_prefix('@')
            .map_or(value.into(), |name| authority.file(name));
        let log = refusal(
            setup
                .set("tlsRequireTrustedClientCertOnConnect", true)
                .set(key, value),
        );
        assert!(log.contains(key) && log.contains(complaint), "{log}");
    }
}
