//! System calls, `/proc` and `/sys`, and why the kernel refuses. Nothing here knows of a recording.

mod cause;
pub mod cgroup;
pub mod clock;
pub mod cpus;
mod finding;
pub mod memory;
pub(crate) mod netlink;
mod plain;
pub mod procfs;
pub(crate) mod usercopy;

pub(crate) mod hotplug;
pub(crate) mod kallsyms;
pub(crate) mod limits;
pub(crate) mod perf_event;
mod ring;
pub mod settings;

pub(crate) mod bpf;
pub(crate) mod btf;
pub(crate) mod ringbuf;

pub(crate) mod explain;

pub mod kprobe;
pub mod load;
pub mod programs;
pub(crate) mod uprobe;

pub use bpf::set_verbose;
pub use cause::Cause;
pub use finding::{Finding, Status};
pub(crate) use perf_event::{Count, PerfEvent, Watch};
pub(crate) use plain::{Packed, Plain};
pub(crate) use ring::Ring;
pub use settings::Capabilities;

/// Declares a module with the code that `build.rs` generates from `bpf/NAME.bpf.c`.
macro_rules! include_skeleton {
    ($module:ident, $name:literal) => {
        #[allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
        mod $module {
            include!(concat!(env!("OUT_DIR"), "/", $name, ".skel.rs"));
        }
    };
}
pub(crate) use include_skeleton;
