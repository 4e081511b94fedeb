//! Settings, under Pulsar's and BookKeeper's own keys.

mod settings;
mod value;

pub use settings::Config;
pub use value::{Digest, TopicType};
