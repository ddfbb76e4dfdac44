//! From an address to its function, source line and instructions.
