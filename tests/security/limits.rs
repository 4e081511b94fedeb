use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    time::Instant,
};

use crate::{
    client::{answer_on, hello, http, log_in, open_with},
    support::{Broker, Connection, PATIENCE, Setup, wait_until, wire},
};

const TENANTS: &str = "GET /admin/v2/tenants";
const CREATE: &str = "PUT /admin/v2/tenants/t";
const TENANT: &str = r#"{"allowedClusters":["standalone"]}"#;

fn head(request: &str, headers: &str) -> String {
    format!("{request} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}\r\n\r\n")
}

#[test]
fn bodies_and_heads_are_limited() {
    let broker = Setup::default()
        .set("httpMaxRequestSize", 100)
        .set("httpMaxRequestHeaderSize", 1000)
        .start();
    let (status, body) = answer_on(open_with(broker.web, &head(CREATE, "Content-Length: 101")));
    assert_eq!(status, 413);
    assert!(body.to_string().contains("httpMaxRequestSize"), "{body}");
    let chunked = head(CREATE, "Transfer-Encoding: chunked");
    let chunked = format!("{chunked}65\r\n{TENANT:101}\r\n0\r\n\r\n");
    assert_eq!(answer_on(open_with(broker.web, &chunked)).0, 413);
    assert_eq!(
        http(broker.web, CREATE, "", &format!("{TENANT:100}")).0,
        204
    );
    for (bytes, status) in [(800, 200), (1000, 431)] {
        let header = format!("X-Filler: {}", "x".repeat(bytes));
        assert_eq!(http(broker.web, TENANTS, &header, "").0, status);
    }
    let many = ["X-Many: 1"; 101].join("\r\n");
    assert_eq!(http(Broker::start().web, TENANTS, &many, "").0, 431);
}

#[test]
fn a_client_that_stops_half_way_is_cut_off_on_both_ports() {
    let broker = Setup::default()
        .set("httpServerIdleTimeout", 1000)
        .set("keepAliveIntervalSeconds", 1)
        .start();
    let body = open_with(broker.web, &(head(CREATE, "Content-Length: 9") + "{"));
    let mut connect = Connection::open(broker.address);
    connect.write(&wire::frame(hello("none", ""), &[])[..9]);
    for mut socket in ["", "GET / HT"].map(|text| open_with(broker.web, text)) {
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    assert_eq!(answer_on(body).0, 408);
    assert!(connect.until_closed().is_empty());
}

#[test]
fn a_client_that_reads_no_replies_is_cut_off() {
    let broker = Setup::default().set("httpServerIdleTimeout", 1000).start();
    // Each refusal repeats the path, so the sockets' buffers soon fill.
    let path = "x".repeat(30_000);
    let request = format!("GET /{path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let mut socket = open_with(broker.web, &request);
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    let failure = (0..10_000).find_map(|_| socket.write_all(request.as_bytes()).err());
    let kind = failure.unwrap().kind();
    assert!(
        matches!(kind, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe),
        "{kind}"
    );
}

/// A request whose handler is waiting for its body.
fn under_way(broker: &Broker) -> TcpStream {
    let headers = format!("Expect: 100-continue\r\nContent-Length: {}", TENANT.len());
    let mut socket = open_with(broker.web, &head(CREATE, &headers));
    let mut go_on = [0; 25];
    socket.read_exact(&mut go_on).unwrap();
    assert_eq!(&go_on, b"HTTP/1.1 100 Continue\r\n\r\n");
    socket
}

#[test]
fn http_connections_and_requests_beyond_the_limits_wait() {
    for key in ["maxHttpServerConnections", "maxConcurrentHttpRequests"] {
        let broker = Setup::default().set(key, 1).start();
        let mut first = under_way(&broker);
        let second = open_with(broker.web, &head(&format!("{TENANTS}/t"), "Accept: */*"));
        // Time enough for the second to overtake, and to find no tenant.
        broker.producer("t").send("hello");
        first.write_all(TENANT.as_bytes()).unwrap();
        assert_eq!(
            [first, second].map(|it| answer_on(it).0),
            [204, 200],
            "{key}"
        );
    }
}

#[test]
fn requests_beyond_the_rate_are_refused_until_it_allows_more() {
    let broker = Setup::default()
        .set("httpRequestsLimitEnabled", true)
        .set("httpRequestsMaxPerSecond", 2)
        .start();
    let (start, mut served) = (Instant::now(), 0);
    wait_until("a refusal", || {
        let status = http(broker.web, TENANTS, "", "").0;
        served += u32::from(status == 200);
        status == 429
    });
    assert!((2..=2 + (2 * start.elapsed()).as_secs()).contains(&served.into()));
    wait_until("room", || http(broker.web, TENANTS, "", "").0 == 200);
}

#[test]
fn one_address_has_only_its_share_of_connections() {
    let broker = Setup::default().set("brokerMaxConnectionsPerIp", 2).start();
    let (mut first, second) = (broker.connect(), broker.connect());
    assert!(Connection::open(broker.address).until_closed().is_empty());
    broker.logged("brokerMaxConnectionsPerIp is 2");
    // On Linux, all of 127.0.0.0/8 is loopback.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build();
    let other = runtime.unwrap().block_on(async {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind("127.0.0.2:0".parse().unwrap())?;
        socket.connect(broker.address).await?.into_std()
    });
    let mut other = other.unwrap();
    other.set_nonblocking(false).unwrap();
    other
        .write_all(&wire::frame(hello("none", ""), &[]))
        .unwrap();
    assert!(
        wire::Frame::read(&mut other)
            .unwrap()
            .command
            .connected
            .is_some()
    );
    first.ping();
    drop(second);
    wait_until("a free place", || {
        log_in(broker.address, hello("none", "")).is_ok()
    });
}
