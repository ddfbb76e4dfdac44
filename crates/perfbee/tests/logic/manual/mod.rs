//! The manual says what the program does: links lead somewhere, and flags are described.

mod help;
mod links;
mod notices;
