//! The binary protocol's door.
