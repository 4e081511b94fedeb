//! Names travel between brokers as text, and are checked again on arrival.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{NamespaceName, SubscriptionName, TopicName};

macro_rules! as_text {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
            }
        }
    )*};
}

as_text!(NamespaceName, SubscriptionName, TopicName);
