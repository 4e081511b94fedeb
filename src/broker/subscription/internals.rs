//! What an operator sees of a subscription's cursor.
