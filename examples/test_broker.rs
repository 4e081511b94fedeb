//! A broker of a test's own: `cargo run --example test_broker`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = geminga::TestBroker::start()?;
    println!("Point a Pulsar client at {}", broker.service_url());

    let mut answer = ureq::get(format!("{}/admin/v2/tenants", broker.web_url())).call()?;
    println!("Its tenants are {}", answer.body_mut().read_to_string()?);
    Ok(())
}
