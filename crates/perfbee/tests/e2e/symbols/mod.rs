//! Symbols as people really have them.
