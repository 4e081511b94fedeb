//! Java's form encoding, which Pulsar applies to names in metadata paths and URLs.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'.')
    .remove(b'-')
    .remove(b'*')
    .remove(b'_')
    .remove(b' ');

pub fn form_encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED)
        .to_string()
        .replace(' ', "+")
}

/// `None` if the escapes do not spell UTF-8. A `%` that starts no escape stands for itself.
pub fn form_decode(text: &str) -> Option<String> {
    let spaced = text.replace('+', " ");
    let decoded = percent_decode_str(&spaced).decode_utf8().ok()?;
    Some(decoded.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodes_as_java_does_and_back() {
        let name = "a b+c/d:é%.-*_~";
        assert_eq!(form_encode(name), "a+b%2Bc%2Fd%3A%C3%A9%25.-*_%7E");
        assert_eq!(form_decode(&form_encode(name)).as_deref(), Some(name));
        assert_eq!(form_decode("%ff"), None);
    }
}
