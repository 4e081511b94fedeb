//! Every setting, declared once: key, type, default, allowed range and help. One that is marked
//! `live` may be changed over REST while the broker runs.

pub struct Declaration {
    /// The heading that it stands under.
    pub group: &'static str,
    pub key: &'static str,
    pub default: &'static str,
    pub help: &'static [&'static str],
    pub is_live: bool,
    /// As the declaration spells it.
    pub(super) type_name: &'static str,
}

impl Declaration {
    pub fn is_secret(&self) -> bool {
        self.type_name.contains("Secret")
    }

    pub fn is_switch(&self) -> bool {
        self.type_name == "bool"
    }
}

/// Each setting, with its group's name if it is the first of it.
pub fn grouped() -> impl Iterator<Item = (Option<&'static str>, &'static Declaration)> {
    let mut last = "";
    declarations().map(move |declared| {
        let is_first = std::mem::replace(&mut last, declared.group) != declared.group;
        (is_first.then_some(declared.group), declared)
    })
}

pub fn declaration(key: &str) -> Option<&'static Declaration> {
    declarations().find(|declared| declared.key == key)
}

macro_rules! settings {
    (@is) => { false };
    (@is live) => { true };
    ($name:ident, $group:literal: $(
        $(#[doc = $help:literal])+
        $($live:ident)? $key:literal $field:ident: $type:ty = $default:literal $(, $range:expr)?;
    )*) => {
        use $crate::config::{Declaration, value::Value};

        #[derive(Clone, Debug)]
        pub struct $name { $($(#[doc = $help])+ pub $field: $type,)* }

        pub(super) const DECLARATIONS: &[Declaration] = &[$(Declaration {
            group: $group,
            key: $key,
            default: $default,
            help: &[$($help),+],
            is_live: settings!(@is $($live)?),
            type_name: stringify!($type),
        },)*];

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: Value::parse($default).expect("declared defaults parse"),)* }
            }
        }

        impl $name {
            pub(super) fn set(&mut self, key: &str, text: &str) -> Option<Result<(), String>> {
                Some(match key {
                    $($key => <$type>::parse(text).and_then(|value| {
                        $(if !$range.contains(&value) {
                            return Err(format!("from {} to {}", $range.start(), $range.end()));
                        })?
                        self.$field = value;
                        Ok(())
                    }),)*
                    _ => return None,
                })
            }
        }
    };
}

mod balancing;
mod bookie;
mod bookie_wire;
mod doors;
mod healing;
mod ledgers;
mod messaging;
mod metadata;
mod monitoring;
mod network;
mod offload;
mod peers;
mod placement;
mod policies;
mod replication;
mod security;
mod takeover;

pub use policies::MAX_PARTITIONS;

const MAX_INT: i64 = i32::MAX as i64;
const MAX: u32 = i32::MAX as u32;

macro_rules! groups {
    ($($group:ident: $type:ident,)*) => {
        #[derive(Clone, Debug, Default)]
        pub struct Config {
            $(pub $group: $group::$type,)*
            pub(super) given: super::given::Record,
        }

        pub fn declarations() -> impl Iterator<Item = &'static Declaration> {
            [$($group::DECLARATIONS),*].into_iter().flatten()
        }

        impl Config {
            /// `None` for an unknown key. An error says what the value should have been.
            pub(super) fn set(&mut self, key: &str, text: &str) -> Option<Result<(), String>> {
                None$(.or_else(|| self.$group.set(key, text)))*
            }
        }
    };
}

groups! {
    network: Network,
    security: Security,
    messaging: Messaging,
    policies: Policies,
    ledgers: Ledgers,
    offload: Offload,
    bookie: Bookie,
    monitoring: Monitoring,
    metadata: Metadata,
    peers: Peers,
    balancing: Balancing,
    bookie_wire: BookieWire,
    placement: Placement,
    healing: Healing,
    replication: Replication,
    takeover: Takeover,
    doors: Doors,
}

#[cfg(test)]
impl Config {
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}
