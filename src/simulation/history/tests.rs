//! The checker on histories that are written out, and on one that a run with real processes left.

use std::{
    env,
    fs::File,
    io::{BufRead, BufReader},
};

use serde_json::json;

use super::{History, Promise};

#[test]
#[ignore = "scripts/faults starts it"]
fn a_recorded_history_keeps_every_promise() {
    let Some(path) = env::var_os("GEMINGA_TEST_HISTORY") else {
        return;
    };
    let history = History::default();
    for line in BufReader::new(File::open(path).unwrap()).lines() {
        history.record(serde_json::from_str(&line.unwrap()).unwrap());
    }
    println!("{:?}", history.counts());
    match env::var_os("GEMINGA_TEST_UNFINISHED") {
        Some(_) => history.check().unwrap(),
        None => history.check_complete(None).unwrap(),
    }
    assert!(history.counts()["confirmed messages"] > 0);
}

/// Steps are separated by commas. Unless one is `leave`, acks for everything are sent at the end.
/// Message `N` of the one producer has the key `N % 2`.
fn verdict(order: &str, steps: &str) -> Option<Promise> {
    let (history, mut consumer) = (History::default(), 0);
    let end = if steps.contains("leave") {
        ""
    } else {
        ", finish 99"
    };
    for step in format!("subscribe, attach, {steps}{end}").split(", ") {
        let words = Vec::from_iter(step.split(' '));
        let number = |at: usize| words.get(at).and_then(|it| it.parse::<i64>().ok());
        let (message, place) = (
            json!(["p", number(1)]),
            json!([1, number(2).or(number(1)), 0]),
        );
        let txn = words.last().filter(|it| it.starts_with('T'));
        consumer += u8::from(words[0] == "attach");
        let (consumer, key) = (
            consumer.to_string(),
            (number(1).unwrap_or(0) % 2).to_string(),
        );
        let event = match words[0] {
            "dedup" => json!({"event": "deduplicating", "topic": "t"}),
            "subscribe" => {
                json!({"event": "subscribed", "topic": "t", "subscription": "s", "order": order})
            }
            "attach" => {
                json!({"event": "attaching", "topic": "t", "subscription": "s", "consumer": consumer})
            }
            "send" => {
                json!({"event": "sent", "topic": "t", "message": message, "key": key, "digest": 1, "txn": txn})
            }
            "confirm" => {
                json!({"event": "confirmed", "message": message, "place": place, "owner": words.get(3)})
            }
            "get" | "garble" => {
                json!({"event": "received", "consumer": consumer, "message": message, "place": place, "digest": u8::from(words[0] == "get")})
            }
            "ack" | "until" => {
                json!({"event": "acked", "consumer": consumer, "place": place, "cumulative": words[0] == "until", "txn": txn})
            }
            "leave" => continue,
            "finish" => {
                json!({"event": "acking", "consumer": consumer, "place": place, "cumulative": true})
            }
            "commit" => json!({"event": "committing", "txn": txn}),
            "committed" | "aborted" => {
                json!({"event": "ended", "txn": txn, "committed": words[0] == "committed"})
            }
            "close" => json!({"event": "ledger", "ledger": 1, "end": [number(1), 0]}),
            other => panic!("{other}"),
        };
        history.record(serde_json::from_value(event).unwrap());
    }
    history.check_complete(None).err().map(|it| it.promise)
}

#[test]
fn each_broken_promise_is_noticed_and_named() {
    use Promise::*;
    let two = "send 0, send 1, confirm 0, confirm 1";
    let one = "send 0, confirm 0, get 0";
    for (expected, before, steps) in [
        (
            None,
            two,
            "get 0, get 1, ack 0, get 0, attach, get 1, close 1",
        ),
        (None, one, "get 0 5"),
        (None, one, "ack 0 T1, aborted T1, get 0"),
        (None, one, "send 1 T1, confirm 1, commit T1"),
        (Some(Delivery), two, "get 0"),
        (Some(Delivery), two, "get 0, garble 1"),
        (Some(Delivery), one, "get 7"),
        (Some(Delivery), two, "get 0, get 1, finish 0, leave"),
        (Some(Order), two, "get 1, get 0"),
        (Some(NoDuplicates), one, "dedup, get 0 5"),
        (Some(AcksStay), one, "ack 0, attach, get 0"),
        (Some(AcksStay), two, "get 0, get 1, until 1, attach, get 0"),
        (
            Some(AcksStay),
            one,
            "ack 0 T1, commit T1, committed T1, attach, get 0",
        ),
        (Some(Atomicity), one, "send 1 T1, confirm 1, get 1"),
        (
            Some(Atomicity),
            one,
            "send 1 T1, confirm 1, commit T1, get 1, aborted T1",
        ),
        (
            Some(Atomicity),
            one,
            "send 1 T1, send 2 T1, confirm 1, confirm 2, commit T1, get 1",
        ),
        (Some(Atomicity), one, "ack 0 T1, aborted T1"),
        (
            Some(Atomicity),
            one,
            "ack 0 T1, ack 0 T2, commit T1, commit T2, committed T1, committed T2",
        ),
        (Some(ClosedLedgers), one, "close 0, close 1"),
        (Some(ClosedLedgers), two, "close 0"),
        (Some(OneOwner), one, "send 1, confirm 1 0"),
        (
            Some(OneOwner),
            one,
            "send 1, confirm 1 5, send 2, confirm 2 4",
        ),
        (
            Some(OneOwner),
            one,
            "send 1, confirm 1 1 a, send 2, confirm 2 2 b",
        ),
        (Some(Recovery), one, "send 1"),
    ] {
        assert_eq!(
            verdict("producer", &format!("{before}, {steps}")),
            expected,
            "{steps}"
        );
    }
    let three = format!("{two}, send 2, confirm 2");
    assert_eq!(
        verdict("key", &format!("{three}, get 1, get 0, get 2")),
        None
    );
    assert_eq!(
        verdict("key", &format!("{three}, get 2, get 1, get 0")),
        Some(Order)
    );
    assert_eq!(
        verdict("none", &format!("{three}, get 2, get 1, get 0")),
        None
    );
}
