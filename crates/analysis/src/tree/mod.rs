//! Stacks merged by function, from the root on: what a flame graph draws.

mod label;
mod trie;

mod build;

mod thin;

pub use build::{Detail, Tree};
pub use label::{Category, Label};
pub use thin::{Leaf, RARE};
pub use trie::{Node, Trie};
