//! What an operator sees of a topic's ledgers and cursors, and does to them.
