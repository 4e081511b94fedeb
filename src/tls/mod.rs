//! Both sides of TLS, from PEM files, for every port and every outbound connection.
//!
//! The files are read again by the first handshake after each refresh period, so an idle port does
//! no work. Files that cannot be used never replace those that can.

mod any_name;
mod files;
mod first_version;
mod setup;

use std::{io, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::spawn_blocking,
    time::{Instant, timeout},
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use self::files::Files;
pub use self::{
    files::{SetupError, read_certificates, read_file},
    setup::provider,
};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// A value with the key that errors name.
#[derive(Clone)]
pub struct Setting<T> {
    pub key: &'static str,
    pub value: T,
}

impl<T: Clone> Setting<T> {
    pub fn new(key: &'static str, value: &T) -> Self {
        let value = value.clone();
        Self { key, value }
    }
}

/// What one side shows, trusts and allows.
#[derive(Clone)]
pub struct Profile {
    pub chain: Setting<Option<String>>,
    pub key: Setting<Option<String>>,
    pub trust: Setting<Option<String>>,
    /// Empty allows all that there are, as with `ciphers`.
    pub protocols: Setting<Vec<String>>,
    pub ciphers: Setting<Vec<String>>,
    /// Without one, the files are read once.
    pub refresh: Option<Duration>,
}

/// What a server makes of clients' certificates. One that is shown is always verified.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Certificates {
    /// Asked for if there is a trust file.
    Optional,
    /// Asked for, so there must be a trust file.
    Used,
    Required,
}

/// Whether a server's certificate must name the host that was dialled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Names {
    Checked,
    Ignored,
}

#[derive(Clone)]
pub struct Server(Arc<Reloading<TlsAcceptor>>);

impl Server {
    /// `name` is the subject of log lines.
    pub fn load(name: &str, profile: Profile, clients: Certificates) -> Result<Self, SetupError> {
        let build = move |profile: &_, files: &_| setup::acceptor(profile, files, clients);
        Reloading::load(name, profile, Box::new(build)).map(Self)
    }

    pub async fn accept<S>(&self, socket: S) -> io::Result<server::TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        in_time(async { self.0.current().await.accept(socket).await }).await
    }
}

#[derive(Clone)]
pub struct Client(Arc<Reloading<TlsConnector>>);

impl Client {
    /// Shows a certificate if the profile has one. Without a trust file it trusts the system's
    /// authorities, and then only with names checked.
    pub fn load(name: &str, profile: Profile, names: Names) -> Result<Self, SetupError> {
        let build = move |profile: &_, files: &_| setup::connector(profile, files, names);
        Reloading::load(name, profile, Box::new(build)).map(Self)
    }

    pub async fn connect<S>(&self, host: &str, socket: S) -> io::Result<client::TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let host = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))?;
        in_time(async { self.0.current().await.connect(host, socket).await }).await
    }
}

async fn in_time<T>(handshake: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| {
        let why = format!("it took over {} s", HANDSHAKE_TIME.as_secs());
        io::Error::new(io::ErrorKind::TimedOut, why)
    };
    timeout(HANDSHAKE_TIME, handshake).await.map_err(late)?
}

type Build<T> = Box<dyn Fn(&Profile, &Files) -> Result<T, SetupError> + Send + Sync>;

struct Reloading<T> {
    name: String,
    profile: Profile,
    build: Build<T>,
    built: Mutex<T>,
    /// Held while the files are read. Other handshakes go on meanwhile.
    source: Arc<tokio::sync::Mutex<Source>>,
}

struct Source {
    in_use: Files,
    checked: Instant,
    /// What was last logged, so that a lasting fault is logged once.
    complaint: Option<String>,
}

impl<T: Clone + Send + 'static> Reloading<T> {
    fn load(name: &str, profile: Profile, build: Build<T>) -> Result<Arc<Self>, SetupError> {
        let in_use = Files::read(&profile)?;
        let built = Mutex::new(build(&profile, &in_use)?);
        let source = Source {
            in_use,
            checked: Instant::now(),
            complaint: None,
        };
        Ok(Arc::new(Self {
            name: name.to_owned(),
            profile,
            build,
            built,
            source: Arc::new(source.into()),
        }))
    }

    async fn current(self: &Arc<Self>) -> T {
        if let Some(period) = self.profile.refresh
            && let Ok(mut source) = self.source.clone().try_lock_owned()
            && source.checked.elapsed() >= period
        {
            let shared = self.clone();
            let _ = spawn_blocking(move || shared.check(&mut source)).await;
        }
        self.built.lock().clone()
    }

    fn check(&self, source: &mut Source) {
        let name = &self.name;
        let reloaded = Files::read(&self.profile).and_then(|files| {
            if files != source.in_use {
                let built = (self.build)(&self.profile, &files)?;
                (*self.built.lock(), source.in_use) = (built, files);
                tracing::info!("{name} has reloaded its TLS files");
            }
            Ok(())
        });
        let complaint = reloaded.err().map(|why| why.to_string());
        if let Some(why) = complaint.as_ref().filter(|_| complaint != source.complaint) {
            tracing::error!("{name} keeps its previous TLS files: {why}");
        }
        (source.checked, source.complaint) = (Instant::now(), complaint);
    }
}
