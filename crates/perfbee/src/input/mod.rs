//! The flags that every command that reads a recording shares.
