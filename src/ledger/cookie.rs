//! A bookie's cookie: metadata's proof that it has run before. Geminga's notes in it are comments
//! of BookKeeper's text format.

use std::path::Path;

use crate::names::{BookieId, LedgerId};

const FOLDER: &str = "# geminga 1 folder ";
const IMPORTED: &str = "# geminga 1 imported below ";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cookie {
    /// Of the folder that the bookie last ran on.
    pub folder_token: Option<u32>,
    /// The metadata is from an export that knows no ledger from this one on, and the bookie has
    /// not been compared with it yet.
    pub imported_below: Option<LedgerId>,
}

impl Cookie {
    pub(super) fn parse(data: &[u8]) -> Self {
        let text = String::from_utf8_lossy(data);
        let note = |start| text.lines().rev().find_map(|it| it.strip_prefix(start));
        Self {
            folder_token: note(FOLDER).and_then(|it| it.parse().ok()),
            imported_below: note(IMPORTED).and_then(|it| it.parse().ok()).map(LedgerId),
        }
    }

    /// `dir` is recorded for operators only.
    pub(super) fn text(
        bookie: &BookieId,
        dir: &Path,
        instance_id: &str,
        folder_token: u32,
    ) -> String {
        let dir = dir.to_string_lossy();
        format!(
            "5\nbookieHost: {}\njournalDir: {}\nledgerDirs: {}\ninstanceId: {}\n{FOLDER}{folder_token}\n",
            quote(&bookie.0),
            quote(&dir),
            quote(&format!("1\t{dir}")),
            quote(instance_id),
        )
    }

    /// A line to append.
    pub(super) fn import_note(below: LedgerId) -> String {
        format!("{IMPORTED}{below}\n")
    }
}

/// A string in protobuf's text format.
pub(super) fn quote(text: &str) -> String {
    format!("\"{}\"", text.as_bytes().escape_ascii())
}
