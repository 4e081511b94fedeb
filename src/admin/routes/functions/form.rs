//! A multipart body.

use std::convert::Infallible;

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::header::CONTENT_TYPE,
};
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    admin::{error::Refusal, extract::read_body},
    broker::Broker,
};

const MAX_PARTS: usize = 16;
const MAX_JSON_BYTES: usize = 128 << 10;
/// Each is held in memory.
static FORMS: Semaphore = Semaphore::const_new(4);

pub struct Form {
    /// The name, the file's name and the content of each that is not empty.
    parts: Vec<(String, String, Bytes)>,
    _turn: Option<SemaphorePermit<'static>>,
}

impl FromRequest<Broker> for Form {
    type Rejection = Refusal;

    async fn from_request(request: Request, broker: &Broker) -> Result<Self, Refusal> {
        let malformed = |why: multer::Error| {
            Refusal::bad_request(format!("the body is no multipart form: {why}"))
        };
        let kind = request
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|it| it.to_str().ok());
        let boundary = multer::parse_boundary(kind.unwrap_or_default()).map_err(malformed)?;
        let mut form = Self {
            parts: Vec::new(),
            _turn: FORMS.acquire().await.ok(),
        };
        let body = read_body(request, (broker.config().doors.package_mb as usize) << 20).await?;
        let mut parts = multer::Multipart::new(
            futures_util::stream::iter([Ok::<_, Infallible>(body)]),
            boundary,
        );
        while let Some(part) = parts.next_field().await.map_err(malformed)? {
            if form.parts.len() == MAX_PARTS {
                return Err(Refusal::bad_request(format!(
                    "a form has up to {MAX_PARTS} parts"
                )));
            }
            let (name, file) = (
                part.name().unwrap_or_default().trim().to_owned(),
                part.file_name().unwrap_or_default().to_owned(),
            );
            let content = part.bytes().await.map_err(malformed)?;
            form.parts
                .extend((!content.is_empty()).then_some((name, file, content)));
        }
        Ok(form)
    }
}

impl Form {
    pub fn take(&mut self, name: &str) -> Option<(String, Bytes)> {
        let (_, file, content) = self
            .parts
            .swap_remove(self.parts.iter().position(|it| it.0 == name)?);
        Some((file, content))
    }

    pub fn json(&mut self, name: &str) -> Result<Value, Refusal> {
        let wrong = |why: String| Refusal::bad_request(format!("the part `{name}` {why}"));
        let (_, content) = self.take(name).ok_or_else(|| wrong("is missing".into()))?;
        if content.len() > MAX_JSON_BYTES {
            return Err(wrong(format!("has over {MAX_JSON_BYTES} bytes")));
        }
        serde_json::from_slice(&content).map_err(|why| wrong(format!("is not JSON: {why}")))
    }
}
