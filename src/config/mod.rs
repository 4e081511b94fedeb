//! Settings, under Pulsar's and BookKeeper's own keys.

mod listeners;
mod load;
pub mod policy_names;
mod properties;
#[cfg(test)]
mod reference;
mod settings;
mod unsupported;
mod value;

pub use listeners::Scheme;
pub use load::Sources;
pub use settings::{Config, Declaration, declarations};
pub use value::{Digest, Provider, TopicType};
