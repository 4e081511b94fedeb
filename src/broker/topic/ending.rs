//! Waiting for a topic's task to end.

use super::Topic;

impl Topic {
    /// Returns once `is_closed`.
    pub async fn closed(&self) {
        self.mailbox.closed().await;
    }
}
