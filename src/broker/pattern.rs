//! The patterns by which clients choose topics, matched as Pulsar does: against the whole name,
//! without its scheme and its `-partition-N`.

use regex::{Regex, RegexBuilder};

use super::{BrokerError, registry::whole_topic};
use crate::{config::Config, names::TopicName};

/// For the compiled pattern, and again for what matching may cache.
const MAX_REGEX_BYTES: usize = 256 << 10;

pub struct TopicPattern(Regex);

impl TopicPattern {
    pub fn new(pattern: &str, config: &Config) -> Result<Self, BrokerError> {
        let limit = config.messaging.subscription_pattern_max_length;
        let pattern = pattern.split_once("://").map_or(pattern, |(_, rest)| rest);
        if pattern.chars().count() > limit as usize {
            return Err(BrokerError::NotAllowed(format!(
                "the pattern is longer than subscriptionPatternMaxLength, which is {limit}"
            )));
        }
        let refusal = |error| BrokerError::Invalid(format!("the pattern cannot be used: {error}"));
        whole_match(pattern).map(Self).map_err(refusal)
    }

    /// No pattern matches a system topic.
    pub fn matches(&self, name: &TopicName) -> bool {
        let whole = whole_topic(name);
        let bare = format!("{}/{}", whole.namespace(), whole.local());
        !name.is_system() && self.0.is_match(&bare)
    }
}

/// Matches a whole text, as Java's `Pattern.matches` does.
pub(super) fn whole_match(pattern: &str) -> Result<Regex, regex::Error> {
    let bare = ascii_classes(pattern);
    let compile = |text: &str| {
        let mut builder = RegexBuilder::new(text);
        builder.size_limit(MAX_REGEX_BYTES);
        builder.dfa_size_limit(MAX_REGEX_BYTES).build()
    };
    // Alone first, so that a stray bracket cannot pair with one of ours.
    compile(&bare).and_then(|_| compile(&format!(r"\A(?:{bare})\z")))
}

/// In Java and RE2 these escapes know only ASCII, and `\<` and `\>` are plain characters.
fn ascii_classes(pattern: &str) -> String {
    let (mut spelled, mut chars) = (String::new(), pattern.chars());
    while let Some(next) = chars.next() {
        if next != '\\' {
            spelled.push(next);
            continue;
        }
        match chars.next() {
            Some('d') => spelled.push_str("[[:digit:]]"),
            Some('D') => spelled.push_str("[[:^digit:]]"),
            Some('s') => spelled.push_str("[[:space:]]"),
            Some('S') => spelled.push_str("[[:^space:]]"),
            Some('w') => spelled.push_str("[[:word:]]"),
            Some('W') => spelled.push_str("[[:^word:]]"),
            Some('b') => spelled.push_str(r"(?-u:\b)"),
            Some(plain @ ('<' | '>')) => spelled.push(plain),
            other => spelled.extend(['\\'].into_iter().chain(other)),
        }
    }
    spelled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_the_whole_decoded_name_of_the_whole_topic() {
        for (pattern, topic, matches) in [
            ("persistent://a/b/t.*", "a/b/t: +%", true),
            ("a/b/t", "non-persistent://a/b/t-partition-3", true),
            ("a/b/t-partition-3", "a/b/t-partition-3", false),
            ("a/b/t|b/tt", "a/b/tt", false),
            (r"a/b/[\w-]+\d", "a/b/t-1", true),
            (r"a/b/\w", "a/b/é", false),
            (r"a/b/\W\\d\<", r"a/b/é\d<", true),
            (".*", "pulsar/system/transaction_coordinator_assign", false),
        ] {
            let compiled = TopicPattern::new(pattern, &Config::default()).unwrap();
            let found = compiled.matches(&TopicName::parse(topic).unwrap());
            assert_eq!(found, matches, "{pattern} on {topic}");
        }
    }

    #[test]
    fn a_pattern_that_is_malformed_long_or_costly_is_refused() {
        for pattern in ["a)|(b", r"a\", &"a".repeat(51), "((.{99}){99}){99}"] {
            let compiled = TopicPattern::new(pattern, &Config::default());
            assert!(compiled.is_err(), "{pattern}");
        }
    }
}
