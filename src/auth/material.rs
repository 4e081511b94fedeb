//! Keys, certificates and password lists, from wherever a setting points.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::percent_decode_str;

use super::SetupError;
use crate::tls::read_file;

/// Takes Pulsar's spellings: a `file:` or `data:` URL, a path, or base64.
pub fn resolve(key: &'static str, value: &str) -> Result<Vec<u8>, SetupError> {
    if let Some(path) = value.strip_prefix("file:") {
        let path = path.strip_prefix("//").unwrap_or(path);
        return read_file(key, &percent_decode_str(path).decode_utf8_lossy());
    }
    let decoded = match value.strip_prefix("data:").map(|url| url.split_once(',')) {
        Some(Some((kind, text))) if kind.ends_with(";base64") => {
            let text = text.trim_end_matches('=');
            let padding = "=".repeat(text.len().next_multiple_of(4) - text.len());
            STANDARD.decode(format!("{text}{padding}")).ok()
        }
        Some(Some((_, text))) => Some(percent_decode_str(text).collect()),
        Some(None) => None,
        None if Path::new(value).exists() => return read_file(key, value),
        None => STANDARD.decode(value).ok(),
    };
    let why = "expected a file: URL, a data:;base64, URL, the path of an existing file, or base64";
    decoded.ok_or_else(|| SetupError::new(key, why))
}
