//! What an operator asks of a topic's subscriptions and entries.
