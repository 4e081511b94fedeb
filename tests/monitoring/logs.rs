//! The log's two formats.

use serde_json::Value;

use crate::support::*;

const FORGERY: &str =
    "x\r\n2030-01-01T00:00:00Z ERROR forged\u{1b}[2J\u{2028}\u{85}\"}\n{\"level\":\"forged";

/// Gets a user's text into the ready line, and events from a connection and from a topic.
fn eventful(mut setup: Setup, format: &str) -> Broker {
    setup.data_dir = setup.scratch().join(FORGERY);
    let setup = setup.set("backlogQuotaDefaultLimitBytes", 100);
    let mut command = setup.command();
    command.env("GEMINGA_LOG_FORMAT", format);
    let broker = setup.start_with(command);
    Connection::open(broker.address).write(&[0xff; 16]);
    broker.logged("closing the connection");
    broker.create_subscription("t\"", "s");
    let mut producer = broker.producer("t\"");
    producer.send(Outgoing::new(vec![0; 1000]));
    broker.logged("over its quota");
    broker
}

fn lines(broker: &Broker) -> Vec<String> {
    let log = broker.log();
    let is_unsafe = |it: char| it != '\n' && (it.is_control() || it == '\u{2028}');
    assert!(!log.contains(is_unsafe), "{log:?}");
    log.lines().map(str::to_owned).collect()
}

#[test]
fn each_json_line_is_an_object_with_the_fields_of_its_spans() {
    let by_setting = (Setup::default().set("logAsJson", true), "");
    for (setup, format) in [by_setting, (Setup::default(), "json")] {
        let mut broker = eventful(setup, format);
        broker.stop();
        let parse = |line: &String| serde_json::from_str::<Value>(line).expect(line);
        let events = Vec::from_iter(lines(&broker).iter().map(parse));
        for event in &events {
            let time = event["time"].as_str().unwrap();
            time.parse::<jiff::Timestamp>().unwrap();
            assert!(
                event["level"] == "INFO" || event["level"] == "WARN",
                "{event}"
            );
        }
        let about = |text| {
            let says = |it: &&Value| it["message"].as_str().unwrap().contains(text);
            events.iter().find(says).expect(text)
        };
        assert_eq!(about(FORGERY)["level"], "INFO");
        assert_eq!(about("over its quota")["topic"], full_name("t\""));
        let address = about("closing the connection")["connection"].as_str();
        assert!(address.unwrap().starts_with("127.0.0.1:"));
    }
}

#[test]
fn no_text_can_begin_a_line_of_the_plain_log() {
    let broker = eventful(Setup::default().set("logAsJson", true), "text");
    for line in lines(&broker) {
        let words = Vec::from_iter(line.split_whitespace());
        words[0].parse::<jiff::Timestamp>().expect(&line);
        assert!(["INFO", "WARN"].contains(&words[1]), "{line}");
    }
    assert!(broker.logged("is ready").contains("forged"));
    let line = broker.logged("over its quota");
    assert!(line.ends_with(" topic=\"persistent://public/default/t\\\"\"\n"));
}

#[test]
fn a_failure_to_start_is_an_object_too_and_an_unknown_format_is_refused() {
    let running = Broker::start();
    let refused = |format| {
        let setup = Setup::default().set("webServicePort", running.web.port());
        let mut command = setup.command();
        command.env("GEMINGA_LOG_FORMAT", format);
        setup.refused(command)
    };
    let line = refused("json");
    assert_eq!(
        serde_json::from_str::<Value>(&line).expect(&line)["level"],
        "ERROR"
    );
    assert!(refused("xml").contains("GEMINGA_LOG_FORMAT=xml: expected text or json"));
}
