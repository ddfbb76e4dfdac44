//! Each rule on a made-up stack, read from a made-up binary.

mod ends;
mod go;
mod program;
mod rows;
mod without_tables;
