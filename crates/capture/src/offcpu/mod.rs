//! Time that threads spend off the CPU.
