//! Sampling into a stream of perf records.
