//! A broker inside another program's tests.

use std::{io, sync::mpsc, thread};

use tokio::{runtime, sync::oneshot};

use crate::{config::Sources, node::Standalone};

const THREADS: usize = 2;

/// A throw-away broker on free loopback ports, with its data in a temporary folder. Dropping it stops
/// it and deletes the folder. It has threads of its own, so it works in and outside of any async runtime.
///
/// ```
/// let broker = geminga::TestBroker::start()?;
/// let url = broker.service_url(); // for any Pulsar client
/// assert!(url.starts_with("pulsar://127.0.0.1:"));
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct TestBroker {
    urls: Vec<String>,
    running: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

impl TestBroker {
    /// Returns when the broker is ready.
    pub fn start() -> io::Result<Self> {
        Self::start_with(&[])
    }

    /// The same with settings, each as `KEY=VALUE`. The environment is not read. It has no SQL.
    pub fn start_with(settings: &[&str]) -> io::Result<Self> {
        let own = [
            "brokerServicePort=0",
            "webServicePort=0",
            "advertisedAddress=127.0.0.1",
            "sqlEnabled=false",
        ];
        let overrides = Vec::from_iter(own.iter().chain(settings).map(|it| it.to_string()));
        let sources = Sources {
            overrides: &overrides,
            ..Sources::default()
        };
        let invalid = |why: String| io::Error::new(io::ErrorKind::InvalidInput, why);
        let config = sources.load().map_err(|it| invalid(it.to_string()))?.config;
        if config.doors.sql_enabled {
            let why = "sqlEnabled is not supported here: a query needs the geminga binary";
            return Err(invalid(why.into()));
        }
        let folder = tempfile::Builder::new().prefix("geminga-").tempdir()?;
        let ((tell, told), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let thread = thread::Builder::new()
            .name("geminga".into())
            .spawn(move || {
                let serve = async {
                    let started = Standalone::start(config, folder.path(), None).await;
                    let own = started.map_err(|it| io::Error::other(it.to_string()))?;
                    let _ = tell.send(Ok(own.node.urls()));
                    let _ = stopped.await;
                    // Whatever it could not store is about to be deleted.
                    let _ = own.shutdown().await;
                    Ok(())
                };
                let runtime = runtime::Builder::new_multi_thread()
                    .worker_threads(THREADS)
                    .enable_all()
                    .build();
                if let Err(error) = runtime.and_then(|it| it.block_on(serve)) {
                    let _ = tell.send(Err(error));
                }
            })?;
        let mut broker = Self {
            urls: Vec::new(),
            running: Some((stop, thread)),
        };
        broker.urls = told.recv().map_err(io::Error::other)??;
        Ok(broker)
    }

    /// Of the binary protocol, as in `pulsar://127.0.0.1:40123`.
    pub fn service_url(&self) -> &str {
        self.url("pulsar")
    }

    /// Of the admin API and the console, as in `http://127.0.0.1:40124`.
    pub fn web_url(&self) -> &str {
        self.url("http")
    }

    fn url(&self, scheme: &str) -> &str {
        let found = self.urls.iter().find(|it| it.starts_with(scheme));
        found.map_or("", String::as_str)
    }
}

impl Drop for TestBroker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
