//! The BPF programs on the machine: catching, describing and finding them.

mod attach;
mod calls;
mod catch;
mod doctor;
mod kernel_btf;
pub mod load;
mod loaders;
mod notices;
pub mod programs;
mod selection;
mod source;
mod survey;
pub(crate) mod sys;
mod tail_slots;
mod watcher;

pub use catch::Mode;
pub use doctor::probe;
pub use load::Error;
pub use source::BpfSource;
