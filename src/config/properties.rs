//! Reads Java's properties format, in the encodings and line endings that editors save it with.

use std::str::Chars;

#[derive(Debug, PartialEq, Eq)]
pub struct Property {
    /// Where the property begins, from 1.
    pub line: usize,
    pub key: String,
    pub value: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct SyntaxError {
    line: usize,
    reason: &'static str,
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Property>, SyntaxError> {
    let text = decode(bytes).replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(trim_start));
    let mut properties = Vec::new();
    while let Some((line, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = first.to_owned();
        let mut last = first;
        while last.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            whole.pop();
            last = lines.next().map_or("", |(_, next)| next);
            whole.push_str(last);
        }
        let fault = |reason| SyntaxError { line, reason };
        if whole.contains('\0') {
            return Err(fault("this is not a text file of KEY=VALUE lines"));
        }
        let (key, value) = split(&whole);
        let unescape = |text| {
            unescape(text).ok_or(fault(
                "\\u needs four hex digits; write a backslash itself as \\\\",
            ))
        };
        properties.push(Property {
            line,
            key: unescape(key)?,
            value: unescape(value)?,
        });
    }
    Ok(properties)
}

/// Spells a value so that `parse` gives it back.
pub fn escape(value: &str) -> String {
    let mut text = String::new();
    for c in value.chars() {
        match c {
            '\\' => text.push_str("\\\\"),
            c if c.is_control() => text += &format!("\\u{:04x}", u32::from(c)),
            c => text.push(c),
        }
    }
    text
}

/// Files that were joined with `cat` can have a byte order mark on any line.
fn trim_start(line: &str) -> &str {
    line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes),
        // What is not UTF-8 is read as Latin-1, as Java reads all of it.
        _ => bytes.utf8_chunks().fold(String::new(), |mut text, chunk| {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().copied().map(char::from));
            text
        }),
    }
}

/// The key ends at the first unescaped `=`, `:` or space.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c: char| {
        let ends = !escaped && (c == '=' || c == ':' || c.is_whitespace());
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start();
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim())
}

fn unescape(text: &str) -> Option<String> {
    // Escapes are UTF-16 units, so two of them may make one character.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let c = match (c == '\\').then(|| chars.next()) {
            None => c,
            Some(None) => break,
            Some(Some('t')) => '\t',
            Some(Some('n')) => '\n',
            Some(Some('r')) => '\r',
            Some(Some('f')) => '\x0c',
            Some(Some('u')) => {
                units.push(hex_unit(&mut chars)?);
                continue;
            }
            Some(Some(other)) => other,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

fn hex_unit(chars: &mut Chars<'_>) -> Option<u16> {
    (0..4).try_fold(0, |unit, _| {
        Some(unit << 4 | chars.next()?.to_digit(16)? as u16)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(bytes: &[u8]) -> Vec<String> {
        let properties = parse(bytes).unwrap().into_iter();
        properties
            .map(|p| format!("{}>{}", p.key, p.value))
            .collect()
    }

    #[test]
    fn every_way_of_saving_a_file_reads_the_same() {
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
            text.encode_utf16().flat_map(unit).collect()
        };
        for bytes in [
            &b"a=1\nb=two\n"[..],
            b"a=1\r\nb=two",
            b"a=1\rb=two\r",
            b"\xef\xbb\xbfa=1\n\xef\xbb\xbfb=two",
            b"  a = 1  \n\n\tb\t=\ttwo\xc2\xa0\n",
            b"a: 1\nb two",
            b"# caf\xe9 \\\na=1\n ! b=3\nb=two",
            b"a=\\\r\n   1\r\nb=t\\\n w\\\n o\\",
            b"\\u0061=1\nb=tw\\o",
            &utf16("\u{feff}a=1\r\nb=two", u16::to_le_bytes),
            &utf16("\u{feff}a=1\r\nb=two", u16::to_be_bytes),
            &utf16("a=1\r\nb=two", u16::to_le_bytes),
        ] {
            assert_eq!(pairs(bytes), ["a>1", "b>two"], "{}", bytes.escape_ascii());
        }
    }

    #[test]
    fn separators_and_backslashes_can_be_part_of_the_text() {
        let text = b"a\\=b=c=d:e\npath=c:\\\\\nempty=\nbare\nface=\\ud83d\\ude00";
        let expected = [
            "a=b>c=d:e",
            "path>c:\\",
            "empty>",
            "bare>",
            "face>\u{1f600}",
        ];
        assert_eq!(pairs(text), expected);
    }

    #[test]
    fn a_fault_names_its_line() {
        for bytes in [&b"a=\\\n1\r\nb=c:\\users"[..], b"ab\n\n\x7fELF\0\0"] {
            assert_eq!(parse(bytes).unwrap_err().line, 3);
        }
    }
}
