use crate::{
    client::{hello, http, log_in, look_up, ports},
    support::{Setup, proto::ServerError},
};

#[test]
fn a_lookup_gives_the_listener_that_it_names_or_else_that_of_its_port() {
    let advertised = "outer:pulsar://outer.example:1, outer:pulsar+ssl://outer.example:2, \
                      inner:pulsar://[fd00::1]:3, secure:pulsar+ssl://secure.example:4";
    let broker = Setup::default()
        .set("advertisedListeners", advertised)
        .set("internalListenerName", "inner")
        .set(
            "bindAddresses",
            "outer:pulsar://127.0.0.1:0,outer:http://127.0.0.1:0",
        )
        .start();
    let (wire, web) = (ports(&broker.log(), "pulsar"), ports(&broker.log(), "http"));
    let outer = ["pulsar://outer.example:1", "pulsar+ssl://outer.example:2"];
    let inner = ["pulsar://[fd00::1]:3", ""];
    let lookup = "GET /lookup/v2/topic/persistent/public/default/t?listenerName=";
    for (port, name, urls) in [
        (0, "", inner),
        (0, "outer", outer),
        (0, "secure", ["", "pulsar+ssl://secure.example:4"]),
        (1, "", outer),
        (1, "inner", inner),
    ] {
        let found = look_up(
            &mut log_in(wire[port], hello("none", "")).unwrap(),
            "t",
            name,
        );
        assert_eq!(
            [found.broker_service_url(), found.broker_service_url_tls()],
            urls
        );
        assert!(!found.proxy_through_service_url());
        let (_, found) = http(web[port], &format!("{lookup}{name}"), "", "");
        assert_eq!([&found["brokerUrl"], &found["brokerUrlTls"]], urls);
    }
    let found = look_up(&mut broker.connect(), "t", "absent");
    assert_eq!(found.error(), ServerError::NotAllowedError);
    assert!(found.message().contains("no listener \"absent\""));
    assert_eq!(http(broker.web, &format!("{lookup}absent"), "", "").0, 412);
}
