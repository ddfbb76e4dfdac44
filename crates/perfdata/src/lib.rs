//! The perf.data format: records, reader and writer.

pub mod text;
