//! What an operator does to a subscription, on a topic or on all its partitions.
