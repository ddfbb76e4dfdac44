//! `report` and `script`, on recordings of any origin and in any state.

mod beside_perf;
mod corpus;
pub mod crafted;
mod damage;
mod hybrid;
mod report;
mod script;
mod versions;
