//! Source lines and instructions.
