//! Keys that Geminga does not act on: those of Pulsar that mean nothing here, and likely typos.

use super::{
    declaration, declarations,
    given::shown,
    load::VARIABLE_PREFIX,
    unsupported::{self, OVERRIDDEN},
};

/// Keys of Pulsar and BookKeeper, one on each line, that tune parts which Geminga does not have.
/// Some are a letter or two from one of ours, and would be taken for typos. A `*` stands for any end.
const INERT: &str = include_str!("inert.txt");
/// Most unknown keys that the warning names.
const MAX_NAMED_KEYS: usize = 8;
/// How far a key in a file may be from the one that it is taken to mean.
const MAX_EDITS: usize = 2;

fn known_keys() -> impl Iterator<Item = &'static str> {
    let declared = declarations().map(|declared| declared.key);
    let overridden = OVERRIDDEN.iter().map(|(key, ..)| *key);
    declared.chain(unsupported::keys()).chain(overridden)
}

pub fn is_known(key: &str) -> bool {
    known_keys().any(|known| known == key)
}

pub fn is_inert(key: &str) -> bool {
    INERT.lines().any(|inert| match inert.strip_suffix('*') {
        Some(start) => key.starts_with(start),
        None => inert == key,
    })
}

/// The known key that is fewest edits away, ignoring case and punctuation.
fn closest(key: &str, max_edits: usize) -> Option<&'static str> {
    let plain = |key: &str| {
        key.replace(|c: char| !c.is_ascii_alphanumeric(), "")
            .to_ascii_lowercase()
    };
    let key = plain(key.strip_prefix(VARIABLE_PREFIX).unwrap_or(key));
    known_keys()
        .map(|known| (plain(known), known))
        .filter(|(plain, _)| plain.len().abs_diff(key.len()) <= max_edits)
        .map(|(plain, known)| (strsim::osa_distance(&key, &plain), known))
        .min()
        .and_then(|(edits, known)| (edits <= max_edits).then_some(known))
}

/// What a key in a file is likely a typo of.
pub fn meant(key: &str) -> Option<&'static str> {
    (!is_inert(key)).then(|| closest(key, MAX_EDITS))?
}

/// The security setting that a key is likely a typo of. Passing over it could leave the broker open.
pub fn meant_for_security(key: &str) -> Option<&'static str> {
    meant(key).filter(|known| declaration(known).is_some_and(|it| it.group == "Security"))
}

/// Why a key cannot be given on the command line, where none is there by inheritance.
pub fn explain(key: &str) -> String {
    if is_inert(key) {
        return "this setting of Pulsar has no effect in Geminga".to_owned();
    }
    match closest(key, (key.len() / 3).max(MAX_EDITS)) {
        Some(known) => format!("unknown setting; did you mean {known}?"),
        None => "unknown setting; `geminga standalone --help` lists the settings".to_owned(),
    }
}

/// Pulsar's hundreds of tuning keys are only counted, so that they do not hide a typo.
pub fn summarize(ignored: &[String]) -> Option<String> {
    let unknown = ignored.iter().filter(|key| !is_inert(key));
    let mut unknown: Vec<_> = unknown.map(|key| (meant(key), key)).collect();
    unknown.sort_by_key(|(meant, _)| meant.is_none());
    let named = unknown.iter().take(MAX_NAMED_KEYS).map(|pair| match pair {
        (Some(meant), key) => format!("{} (did you mean {meant}?)", shown(key)),
        (None, key) => shown(key),
    });
    let named = named.collect::<Vec<_>>().join(", ");
    let unknown_part = match unknown.len() {
        0 => None,
        1 => Some(format!("the unknown setting {named}")),
        count @ ..=MAX_NAMED_KEYS => Some(format!("{count} unknown settings: {named}")),
        count => Some(format!("{count} unknown settings, such as {named}")),
    };
    let inert = ignored.len() - unknown.len();
    let inert_part = (inert > 0).then(|| {
        format!("{inert} of Pulsar's settings with no effect here (see `geminga config --ignored`)")
    });
    let parts: Vec<_> = inert_part.into_iter().chain(unknown_part).collect();
    (!parts.is_empty()).then(|| format!("ignoring {}", parts.join(", and ")))
}
