//! A namespace's bundles, and which topics fall into each.
