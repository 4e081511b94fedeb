//! Settings, under Pulsar's and BookKeeper's own keys.

#[cfg(test)]
mod fuzz;
mod given;
mod listeners;
mod load;
pub mod policy_names;
mod properties;
#[cfg(test)]
mod reference;
mod rules;
mod settings;
#[cfg(test)]
mod tests;
mod unknown;
mod unsupported;
mod value;
mod zookeeper;

pub use given::{ConfigError, HIDDEN};
pub use listeners::Scheme;
pub use load::{Loaded, Sources};
pub use properties::escape;
pub use settings::{Config, Declaration, MAX_PARTITIONS, declaration, declarations, grouped};
pub use unknown::is_known;
pub use value::{Digest, Login, Provider, StartAt, TopicType, Value};
pub use zookeeper::ZooKeeperUrl;
