//! `report` and `script`, on recordings that other tools made.

mod beside_perf;
mod corpus;
