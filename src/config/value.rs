//! The types that settings have, and how each is spelled.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
};

pub trait Value: Sized {
    /// On failure, says what was expected.
    fn parse(text: &str) -> Result<Self, String>;
}

macro_rules! from_str_values {
    ($($type:ty => $expected:literal,)*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                text.to_ascii_lowercase().parse().map_err(|_| $expected.to_owned())
            }
        }
    )*};
}

from_str_values! {
    bool => "true or false",
    u16 => "a whole number from 0 to 65535",
    u32 => "a whole number from 0 to 4294967295",
    i64 => "a whole number",
}

impl Value for f64 {
    fn parse(text: &str) -> Result<Self, String> {
        // Java reads `0.95f`, and BookKeeper's documentation spells its defaults that way.
        let digits = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
        digits
            .parse()
            .map_err(|_| "a number such as 0.5".to_owned())
    }
}

impl Value for IpAddr {
    fn parse(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("localhost") {
            return Ok(Ipv4Addr::LOCALHOST.into());
        }
        text.parse()
            .map_err(|_| "an IP address or localhost".to_owned())
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }
}

/// Separated by commas.
impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        let items = text.split(',').map(str::trim);
        items.filter(|it| !it.is_empty()).map(T::parse).collect()
    }
}

/// Any text parses, so no message about a bad value can repeat it.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl Value for Secret {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// A way to authenticate, spelled as the name of Pulsar's class for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Tls,
    Token,
    OpenId,
    Basic,
}

impl Value for Provider {
    fn parse(text: &str) -> Result<Self, String> {
        const PACKAGE: &str = "org.apache.pulsar.broker.authentication.";
        match text.strip_prefix(PACKAGE) {
            Some("AuthenticationProviderTls") => Ok(Self::Tls),
            Some("AuthenticationProviderToken") => Ok(Self::Token),
            Some("oidc.AuthenticationProviderOpenID") => Ok(Self::OpenId),
            Some("AuthenticationProviderBasic") => Ok(Self::Basic),
            _ => Err(format!(
                "{PACKAGE}AuthenticationProviderTls, ...Token, ...Basic or \
                 {PACKAGE}oidc.AuthenticationProviderOpenID; Geminga does not support {text:.200?}"
            )),
        }
    }
}

/// A way for a broker to authenticate itself, spelled as the name of the Java client's class for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Login {
    None,
    Tls,
    Token,
    OAuth2,
    Basic,
}

impl Value for Login {
    fn parse(text: &str) -> Result<Self, String> {
        const PACKAGE: &str = "org.apache.pulsar.client.impl.auth.";
        match text.strip_prefix(PACKAGE) {
            Some("AuthenticationDisabled") => Ok(Self::None),
            Some("AuthenticationTls") => Ok(Self::Tls),
            Some("AuthenticationToken") => Ok(Self::Token),
            Some("oauth2.AuthenticationOAuth2") => Ok(Self::OAuth2),
            Some("AuthenticationBasic") => Ok(Self::Basic),
            _ => Err(format!(
                "{PACKAGE}AuthenticationTls, ...Token, ...Basic or \
                 {PACKAGE}oauth2.AuthenticationOAuth2; Geminga does not support {text:.200?}"
            )),
        }
    }
}

macro_rules! choice {
    ($name:ident { $($variant:ident = $text:literal),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl From<$name> for &'static str {
            fn from(choice: $name) -> Self {
                match choice { $($name::$variant => $text),* }
            }
        }

        impl Value for $name {
            fn parse(text: &str) -> Result<Self, String> {
                $(if text.eq_ignore_ascii_case($text) { return Ok(Self::$variant); })*
                Err(format!("one of {}", [$($text),*].join(", ")))
            }
        }
    };
}

choice!(TopicType { NonPartitioned = "non-partitioned", Partitioned = "partitioned" });
choice!(StartAt { Latest = "latest", Earliest = "earliest" });
choice!(ReadPriority { Cold = "tiered-storage-first", Bookies = "bookkeeper-first" });
choice!(OffloadDriver {
    Aws = "aws-s3", S3 = "S3", Aliyun = "aliyun-oss", Google = "google-cloud-storage", Azure = "azureblob",
    Folder = "filesystem"
});
choice!(Digest { Crc32 = "CRC32", Mac = "MAC", Crc32c = "CRC32C", Dummy = "DUMMY" });
choice!(TlsFactory { Usual = "org.apache.bookkeeper.tls.TLSContextFactory" });
