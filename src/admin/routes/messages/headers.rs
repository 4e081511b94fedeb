//! `X-Pulsar-` headers, which keep their case on the wire: Java's admin client compares it.

use std::{convert::Infallible, fmt::Write};

use axum::{
    body::Body,
    http::{Extensions, HeaderName, HeaderValue},
    response::Response,
};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use percent_encoding::{CONTROLS, percent_encode};
use serde_json::Value;

const MAX_HEADERS: usize = 1000;
/// Java takes 8 KiB of headers and many clients 100 lines, so optional ones stay within these.
const SAFE_BYTES: usize = 7000;
const SAFE_HEADERS: usize = 90;

#[derive(Default)]
pub struct Headers(Vec<(String, HeaderValue)>);

impl Headers {
    /// Bytes that a header cannot hold are percent-encoded.
    pub fn text(&mut self, name: &str, value: Option<impl AsRef<[u8]>>) {
        if let Some(value) = value {
            self.push(name, value.as_ref());
        }
    }

    fn push(&mut self, name: &str, value: &[u8]) {
        let value = HeaderValue::from_bytes(value)
            .or_else(|_| percent_encode(value, CONTROLS).to_string().parse());
        (self.0).push((
            format!("X-Pulsar-{name}"),
            value.expect("only visible ASCII is left"),
        ));
    }

    pub fn value(&mut self, name: &str, value: Option<impl ToString>) {
        self.text(name, value.map(|value| value.to_string()));
    }

    pub fn flag(&mut self, name: &str, set: bool) {
        self.value(name, set.then_some(true));
    }

    pub fn time(&mut self, name: &str, ms: Option<impl TryInto<i64>>) {
        let time = ms.and_then(|ms| jiff::Timestamp::from_millisecond(ms.try_into().ok()?).ok());
        self.value(name, time);
    }

    /// In ASCII, since clients disagree about what other bytes in a header mean.
    pub fn json(&mut self, name: &str, value: &Value) {
        let mut text = String::new();
        for unit in value.to_string().encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => text.push(byte.into()),
                _ => write!(text, "\\u{unit:04x}").expect("a string takes any text"),
            }
        }
        self.push(name, text.as_bytes());
    }

    /// Adds the header if a header can have that name, and if no client would choke on it.
    pub fn optional(&mut self, name: &str, value: &[u8]) {
        if self.0.len() >= SAFE_HEADERS || HeaderName::try_from(name).is_err() {
            return;
        }
        self.push(name, value);
        let line = |(name, value): &(String, HeaderValue)| name.len() + value.len() + 4;
        if self.0.iter().map(line).sum::<usize>() > SAFE_BYTES {
            self.0.pop();
        }
    }

    pub async fn attach_to(self, response: &mut Response) -> Result<(), String> {
        if self.0.len() > MAX_HEADERS {
            return Err(format!("its metadata needs over {MAX_HEADERS} headers"));
        }
        let spellings = self.spellings().await.map_err(|it| it.to_string())?;
        response.extensions_mut().extend(spellings);
        for (name, value) in self.0 {
            let name = HeaderName::try_from(name).map_err(|it| it.to_string())?;
            response.headers_mut().append(name, value);
        }
        Ok(())
    }

    /// hyper writes names as they are spelled in a private extension, which only its own parser can
    /// make. So it is given a request with these names to parse, from memory.
    async fn spellings(&self) -> hyper::Result<Extensions> {
        let mut head = String::from("GET / HTTP/1.1\r\n");
        for (name, _) in &self.0 {
            head.extend([name, ":\r\n"]);
        }
        head.push_str("\r\n");
        let found = Mutex::new(Extensions::new());
        let service = service_fn(|request: Request<Incoming>| {
            *found.lock() = request.into_parts().0.extensions;
            std::future::ready(Ok::<_, Infallible>(Response::new(Body::empty())))
        });
        let memory = tokio::io::join(head.as_bytes(), tokio::io::sink());
        let parsing = http1::Builder::new()
            .preserve_header_case(true)
            .max_headers(self.0.len())
            .header_read_timeout(None)
            .half_close(true)
            .keep_alive(false)
            .serve_connection(TokioIo::new(memory), service);
        parsing.await?;
        Ok(found.into_inner())
    }
}
