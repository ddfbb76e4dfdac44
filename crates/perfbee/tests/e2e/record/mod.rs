//! `perfbee record`. Most tests sample page faults, whose number is exact on any machine.

mod archive;
mod cache;
mod descendants;
mod failures;
mod flags;
mod overwrite;
mod read_by_perf;
pub mod shell;
mod steering;
mod switching;
mod targets;
mod users;
