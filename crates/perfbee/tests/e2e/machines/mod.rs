//! Machines that make profiling hard, and what `doctor` says of them.
