//! Catching and explaining BPF programs.
