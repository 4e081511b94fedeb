//! The library's broker for other programs' tests.

use std::net::TcpStream;

use geminga::TestBroker;

fn clusters(broker: &TestBroker) -> String {
    let url = format!("{}/admin/v2/clusters", broker.web_url());
    let mut answer = ureq::get(url).call().unwrap();
    answer.body_mut().read_to_string().unwrap()
}

#[tokio::test]
async fn two_run_side_by_side_within_a_runtime_and_end_when_dropped() {
    let first = TestBroker::start().unwrap();
    let second = TestBroker::start_with(&["clusterName=other"]).unwrap();
    assert_eq!(clusters(&first), r#"["standalone"]"#);
    let address = first.service_url().replace("pulsar://", "");
    TcpStream::connect(&address).unwrap();
    drop(first);
    assert!(TcpStream::connect(&address).is_err());
    assert_eq!(clusters(&second), r#"["other"]"#);
}

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    for (setting, named) in [
        ("maxMessageSize=big", "maxMessageSize"),
        ("bookiePort=1", "bookiePort"),
        ("sqlEnabled=true", "sqlEnabled"),
    ] {
        let error = TestBroker::start_with(&[setting]).unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
}
