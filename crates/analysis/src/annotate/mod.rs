//! The cost of each source line and instruction of a function or a BPF program.
