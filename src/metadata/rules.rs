//! The limits and write conditions that every store applies alike.

use super::{Expect, MetadataError, Version};

/// Fits the longest topic and subscription names together, with every byte escaped.
pub const MAX_PATH_BYTES: usize = 8192;
/// sled keeps the last part of a path in one item.
pub const MAX_PART_BYTES: usize = 4095;
pub const MAX_VALUE_BYTES: usize = 8 << 20;

/// How much of a refused path an error quotes.
const QUOTED_CHARS: usize = 200;

pub fn refuse(path: &str, reason: String) -> MetadataError {
    MetadataError::Refused {
        path: path.escape_debug().take(QUOTED_CHARS).collect(),
        reason,
    }
}

/// Accepts the paths that ZooKeeper's rules of form accept, except the root.
pub fn check_path(path: &str) -> Result<(), MetadataError> {
    let reason = if path.len() > MAX_PATH_BYTES {
        format!("the path is longer than {MAX_PATH_BYTES} bytes")
    } else if path.split('/').any(|part| part.len() > MAX_PART_BYTES) {
        format!("a part of the path is longer than {MAX_PART_BYTES} bytes")
    } else if !path.starts_with('/') {
        "the path does not start with a slash".into()
    } else if path[1..].split('/').any(|p| matches!(p, "" | "." | "..")) {
        "a part of the path is empty, `.` or `..`".into()
    } else if path.contains(char::is_control) {
        "the path has a control character".into()
    } else {
        return Ok(());
    };
    Err(refuse(path, reason))
}

/// Checks a path whose children are wanted. The root becomes the empty text, as in [`split`].
pub fn check_parent(path: &str) -> Result<&str, MetadataError> {
    if path == "/" {
        return Ok("");
    }
    check_path(path).map(|()| path)
}

pub fn check_put(path: &str, data: &[u8]) -> Result<(), MetadataError> {
    check_path(path)?;
    if data.len() > MAX_VALUE_BYTES {
        let size = data.len();
        let reason = format!("the value has {size} bytes and the limit is {MAX_VALUE_BYTES}");
        return Err(refuse(path, reason));
    }
    Ok(())
}

/// The parent's path, which is empty for the root, and the last part.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The version that a write makes, if its condition holds.
pub fn next_version(
    path: &str,
    current: Option<Version>,
    expect: Expect,
) -> Result<Version, MetadataError> {
    let holds = match expect {
        Expect::Any => true,
        Expect::Absent => current.is_none(),
        Expect::Version(version) => current == Some(version),
    };
    if !holds {
        return Err(MetadataError::Conflict(path.into()));
    }
    Ok(Version(current.map_or(0, |version| version.0 + 1)))
}

pub fn check_delete(
    path: &str,
    current: Option<Version>,
    has_children: bool,
    expect: Expect,
) -> Result<(), MetadataError> {
    if current.is_none() {
        return Err(MetadataError::NotFound(path.into()));
    }
    next_version(path, current, expect)?;
    if has_children {
        return Err(MetadataError::NotEmpty(path.into()));
    }
    Ok(())
}
