//! Who a client is.

/// An authenticated client, or any client while authentication is off.
#[derive(Clone, Debug, Default)]
pub struct Caller {}

impl Caller {
    /// `None` while authentication is off.
    pub fn role(&self) -> Option<&str> {
        None
    }
}
