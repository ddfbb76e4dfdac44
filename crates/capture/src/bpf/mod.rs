//! The BPF programs on the machine: tracking, describing and finding them.

mod attach;
mod calls;
mod doctor;
mod loaders;
mod notices;
mod poll;
mod selection;
mod source;
mod tail_slots;
mod track;
mod watcher;

pub use doctor::probe;
pub use source::BpfSource;
pub use track::Mode;
