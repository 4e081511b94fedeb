//! The server's side of TLS, and the role in a client's certificate.
//!
//! The files are read again by the first handshake after each refresh period, so an idle port does
//! no work. Files that cannot be used never replace those that can.

mod first_version;
mod setup;

use std::{io, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::{
    net::TcpStream,
    task::spawn_blocking,
    time::{Instant, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use x509_cert::{Certificate, der::Decode};

use self::setup::Files;
pub(super) use self::setup::{provider, read_certificates};
use super::{Caller, Rejection, SetupError};
use crate::config::{Config, Scheme};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    config: Config,
    scheme: Scheme,
    acceptor: Mutex<TlsAcceptor>,
    /// Held while the files are read. Other handshakes go on meanwhile.
    source: Arc<tokio::sync::Mutex<Source>>,
}

struct Source {
    in_use: Files,
    checked: Instant,
    /// What was last logged, so that a lasting fault is logged once.
    complaint: Option<String>,
}

impl Tls {
    pub fn load(config: &Config, scheme: Scheme) -> Result<Self, SetupError> {
        let in_use = Files::read(config)?;
        let acceptor = Mutex::new(setup::acceptor(config, scheme, &in_use)?);
        let source = Source {
            in_use,
            checked: Instant::now(),
            complaint: None,
        };
        Ok(Self(Arc::new(Shared {
            config: config.clone(),
            scheme,
            acceptor,
            source: Arc::new(source.into()),
        })))
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let late = |_| {
            let why = format!("it took over {} s", HANDSHAKE_TIME.as_secs());
            io::Error::new(io::ErrorKind::TimedOut, why)
        };
        let handshake = async {
            self.refresh().await;
            let acceptor = self.0.acceptor.lock().clone();
            acceptor.accept(socket).await
        };
        timeout(HANDSHAKE_TIME, handshake).await.map_err(late)?
    }

    async fn refresh(&self) {
        let period = self.0.config.security.tls_cert_refresh_check_duration_sec;
        if let Ok(mut source) = self.0.source.clone().try_lock_owned()
            && source.checked.elapsed().as_secs() >= period.into()
        {
            let shared = self.0.clone();
            let _ = spawn_blocking(move || shared.check(&mut source)).await;
        }
    }
}

impl Shared {
    fn check(&self, source: &mut Source) {
        let port = self.scheme.as_str();
        let reloaded = Files::read(&self.config).and_then(|files| {
            if files != source.in_use {
                let acceptor = setup::acceptor(&self.config, self.scheme, &files)?;
                (*self.acceptor.lock(), source.in_use) = (acceptor, files);
                tracing::info!("the {port} port has reloaded its TLS files");
            }
            Ok(())
        });
        let complaint = reloaded.err().map(|why| why.to_string());
        if let Some(why) = complaint.as_ref().filter(|_| complaint != source.complaint) {
            tracing::error!("the {port} port keeps its previous TLS files: {why}");
        }
        (source.checked, source.complaint) = (Instant::now(), complaint);
    }
}

/// The role is the common name of a certificate that the handshake has verified.
pub(super) fn identify(certificate: Option<&CertificateDer<'_>>) -> Result<Caller, Rejection> {
    let der = certificate.ok_or(Rejection("the client showed no certificate"))?;
    let certificate =
        Certificate::from_der(der).map_err(|_| Rejection("the certificate is malformed"))?;
    let contents = certificate.tbs_certificate();
    let name = contents.subject().common_name().ok().flatten();
    let name = name.ok_or(Rejection("the certificate has no common name"))?;
    let end = contents.validity().not_after.to_unix_duration();
    Caller::new(&name.value(), Some(end.as_secs().saturating_mul(1000)))
}
