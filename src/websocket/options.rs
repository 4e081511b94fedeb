//! The query parameters of a socket. As in Pulsar, unknown ones are ignored.

use std::{str::FromStr, time::Duration};

use super::Failure;

pub struct Query(pub Vec<(String, String)>);

impl Query {
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        let found = self
            .0
            .iter()
            .find(|(key, value)| key == name && !value.is_empty());
        found.map(|(_, value)| &**value)
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        let wrong = |_| {
            Failure::new(
                400,
                format!("{name} must be a whole number within its range"),
            )
        };
        self.text(name).map(str::parse).transpose().map_err(wrong)
    }

    pub(super) fn millis(&self, name: &str, default: u32) -> Result<Duration, Failure> {
        Ok(Duration::from_millis(
            self.number(name)?.unwrap_or(default).into(),
        ))
    }

    /// The first of `choices` is the default.
    pub(super) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T, Failure> {
        let given = self.text(name).unwrap_or(choices[0].0);
        let found = choices.iter().find(|it| it.0.eq_ignore_ascii_case(given));
        found.map(|it| it.1).ok_or_else(|| {
            let names = Vec::from_iter(choices.iter().map(|it| it.0)).join(", ");
            Failure::new(400, format!("{name} must be one of {names}"))
        })
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool, Failure> {
        self.choice(name, &[("false", false), ("true", true)])
    }

    pub(super) fn refuse(&self, names: &[&str]) -> Result<(), Failure> {
        let given = names.iter().find(|it| self.text(it).is_some());
        given.map_or(Ok(()), |name| {
            Err(Failure::new(
                501,
                format!("Geminga does not support {name} on a WebSocket"),
            ))
        })
    }
}
