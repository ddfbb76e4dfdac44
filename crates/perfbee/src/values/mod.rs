//! The values of flags, as people type, paste and save them: one parser for each kind.

pub mod list;
pub mod quantity;
pub mod text;

/// The items of one use of a flag. The alias keeps clap from taking them for several values.
pub type List<T> = Vec<T>;
