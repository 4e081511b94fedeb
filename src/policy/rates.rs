//! The values of rate limits. A limit of 0 or less is none.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Rate,
    values::{PolicyValue, positive, whole},
};

fn rate(messages: i32, bytes: i64, seconds: i32, above_publish_rate: bool) -> Option<Rate> {
    let (messages, bytes) = (positive(messages), positive(bytes));
    messages.or(bytes).map(|_| Rate {
        messages,
        bytes,
        period: Duration::from_secs(positive(seconds).unwrap_or(1)),
        above_publish_rate,
    })
}

#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct PublishRate {
    #[serde(rename = "publishThrottlingRateInMsg", deserialize_with = "whole")]
    pub messages: i32,
    #[serde(rename = "publishThrottlingRateInByte", deserialize_with = "whole")]
    pub bytes: i64,
}

impl Default for PublishRate {
    fn default() -> Self {
        Self {
            messages: -1,
            bytes: -1,
        }
    }
}

impl PublishRate {
    pub fn rate(&self) -> Option<Rate> {
        rate(self.messages, self.bytes, 1, false)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct DispatchRate {
    #[serde(rename = "dispatchThrottlingRateInMsg", deserialize_with = "whole")]
    pub messages: i32,
    #[serde(rename = "dispatchThrottlingRateInByte", deserialize_with = "whole")]
    pub bytes: i64,
    #[serde(rename = "relativeToPublishRate")]
    pub relative: bool,
    #[serde(rename = "ratePeriodInSecond", deserialize_with = "whole")]
    pub seconds: i32,
}

impl Default for DispatchRate {
    fn default() -> Self {
        Self {
            messages: -1,
            bytes: -1,
            relative: false,
            seconds: 1,
        }
    }
}

impl DispatchRate {
    pub fn rate(&self) -> Option<Rate> {
        rate(self.messages, self.bytes, self.seconds, self.relative)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct SubscribeRate {
    #[serde(
        rename = "subscribeThrottlingRatePerConsumer",
        deserialize_with = "whole"
    )]
    pub attempts: i32,
    #[serde(rename = "ratePeriodInSecond", deserialize_with = "whole")]
    pub seconds: i32,
}

impl Default for SubscribeRate {
    fn default() -> Self {
        Self {
            attempts: -1,
            seconds: 30,
        }
    }
}

impl SubscribeRate {
    pub fn rate(&self) -> Option<Rate> {
        rate(self.attempts, 0, self.seconds, false).filter(|_| self.seconds > 0)
    }
}

macro_rules! deferring {
    ($($type:ty)*) => {$(
        impl PolicyValue for $type {
            fn defers(&self) -> bool {
                self.rate().is_none()
            }
        }
    )*};
}

deferring!(PublishRate DispatchRate SubscribeRate);
