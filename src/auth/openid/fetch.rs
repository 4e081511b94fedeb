//! OpenID discovery, and the key set that it leads to. Each request is bounded in time and size,
//! and follows no redirect.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use ureq::{
    Agent, Body,
    http::{Response, Uri},
    tls::{Certificate, TlsConfig},
};

use crate::{
    auth::{SetupError, jwt::Key},
    config::Config,
    tls,
};

const TRUST: &str = "openIDTokenIssuerTrustCertsFilePath";
const MAX_DOCUMENT_BYTES: u64 = 1 << 20;

pub struct KeySet(Vec<(Option<String>, Key)>);

impl KeySet {
    /// A token need not say which key it means if there is only one.
    pub fn find(&self, id: Option<&str>) -> Option<&Key> {
        let is_alone = id.is_none() && self.0.len() == 1;
        let found = (self.0.iter()).find(|(own, _)| is_alone || own.as_deref() == id);
        found.map(|(_, key)| key)
    }
}

fn json_of(sent: Result<Response<Body>, ureq::Error>) -> Result<Value, Box<dyn std::error::Error>> {
    let mut response = sent?;
    if response.status() != 200 {
        return Err(format!("the status is {}", response.status()).into());
    }
    let body = response.body_mut().with_config().limit(MAX_DOCUMENT_BYTES);
    Ok(serde_json::from_slice(&body.read_to_vec()?)?)
}

#[derive(Clone)]
pub struct Fetcher {
    https_only: bool,
    trust_file: Option<String>,
    connect_time: Duration,
    read_time: Duration,
}

impl Fetcher {
    pub fn load(config: &Config) -> Result<Self, SetupError> {
        let settings = &config.security;
        let trust_file = settings.open_id_token_issuer_trust_certs_file_path.clone();
        if let Some(path) = &trust_file {
            tls::read_certificates(TRUST, path)?;
        }
        let millis = |count: u32| Duration::from_millis(count.into());
        Ok(Self {
            https_only: settings.open_id_require_issuers_use_https,
            trust_file,
            connect_time: millis(settings.open_id_http_connection_timeout_millis),
            read_time: millis(settings.open_id_http_read_timeout_millis),
        })
    }

    pub fn check_url(&self, url: &str) -> Result<(), String> {
        match url.parse::<Uri>().unwrap_or_default().scheme_str() {
            Some("https") => Ok(()),
            Some("http") if !self.https_only => Ok(()),
            Some("http") => Err(format!(
                "{url:.200?} is not https, which openIDRequireIssuersUseHttps demands"
            )),
            _ => Err(format!("{url:.200?} is not an http or https URL")),
        }
    }

    /// Blocks.
    pub fn keys(&self, issuer: &str) -> Result<KeySet, String> {
        let agent = self.agent()?;
        let found = self.discover(&agent, issuer)?;
        if found["issuer"] != issuer {
            return Err("its discovery document names another issuer".into());
        }
        let url = found["jwks_uri"].as_str();
        let set = self.get(&agent, url.ok_or("its discovery document has no jwks_uri")?)?;
        let keys = set["keys"].as_array().ok_or("its key set has no keys")?;
        let usable = |jwk: &Value| Some((jwk["kid"].as_str().map(Into::into), Key::from_jwk(jwk)?));
        Ok(KeySet(keys.iter().filter_map(usable).collect()))
    }

    /// Blocks. Posts the form to the issuer's token endpoint.
    pub fn grant(&self, issuer: &str, form: &[(&str, String)]) -> Result<Value, String> {
        let agent = self.agent()?;
        let found = self.discover(&agent, issuer)?;
        let url = found["token_endpoint"]
            .as_str()
            .ok_or("its discovery document has no token_endpoint")?;
        self.check_url(url)?;
        let sent = agent
            .post(url)
            .send_form(form.iter().map(|(key, value)| (key, value)));
        json_of(sent).map_err(|cause| format!("POST {url:.200?}: {cause}"))
    }

    fn discover(&self, agent: &Agent, issuer: &str) -> Result<Value, String> {
        let root = issuer.trim_end_matches('/');
        self.get(agent, &format!("{root}/.well-known/openid-configuration"))
    }

    /// Built for each fetch, so that changed authorities count and none stay in memory.
    fn agent(&self) -> Result<Agent, String> {
        let roots = match &self.trust_file {
            Some(path) => tls::read_certificates(TRUST, path).map_err(|it| it.to_string())?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let roots = roots.iter().map(|it| Certificate::from_der(it).to_owned());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(tls::provider()))
            .root_certs(roots.into());
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(self.connect_time))
            .timeout_global(Some(self.connect_time + self.read_time));
        Ok(agent.build().into())
    }

    fn get(&self, agent: &Agent, url: &str) -> Result<Value, String> {
        self.check_url(url)?;
        json_of(agent.get(url).header("accept", "application/json").call())
            .map_err(|cause| format!("GET {url:.200?}: {cause}"))
    }
}
