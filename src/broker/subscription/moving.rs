//! Moving a subscription for an operator.
