//! Names and source lines of recorded BPF programs.
