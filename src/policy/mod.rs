//! Policies that repeat at broker, namespace and topic level.

mod resolved;

pub use resolved::{
    Compatibility, InactiveMode, Inactivity, Quota, QuotaAction, SchemaPolicy, TopicPolicy,
};
