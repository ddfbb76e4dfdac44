//! Attaching BPF programs to places in binaries. Each probe hangs on a descriptor.

use std::fs::File;

use binary::path_of_descriptor;
use libbpf_rs::{
    ErrorKind, Link, OpenProgramMut, ProgramAttachType, ProgramMut, UprobeMultiOpts, UprobeOpts,
};

use super::{Capabilities, Cause, btf};

/// Offsets in a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub offset: u64,
    /// The counter that the kernel raises while the probe is there, or 0.
    pub semaphore: u64,
}

/// From Linux 6.12, one link removes any number of probes at the price of one.
fn has_batches() -> bool {
    btf::has_function("uprobe_unregister_nosync") && btf::has_field("bpf_uprobe_multi_link", "cnt")
}

pub fn prepare(program: &mut OpenProgramMut<'_>) {
    if has_batches() {
        program.set_attach_type(ProgramAttachType::TraceUprobeMulti);
    }
}

/// In one process, or in all that map the file, now or later. Of two programs at one place, the one
/// that is attached later runs first.
pub fn attach(
    program: &ProgramMut<'_>,
    file: &File,
    places: &[Place],
    pid: Option<u32>,
) -> Result<Vec<Link>, Cause> {
    let (path, pid) = (path_of_descriptor(file), pid.map_or(-1, |pid| pid as i32));
    if has_batches() && !places.is_empty() {
        let options = UprobeMultiOpts {
            offsets: places.iter().map(|it| it.offset as usize).collect(),
            ref_ctr_offsets: places.iter().map(|it| it.semaphore as usize).collect(),
            ..UprobeMultiOpts::default()
        };
        let link = program.attach_uprobe_multi_with_opts(pid, path, "", options);
        return Ok(vec![link.map_err(explain)?]);
    }
    let one = |place: &Place| {
        let options = UprobeOpts { ref_ctr_offset: place.semaphore as usize, ..Default::default() };
        program.attach_uprobe_with_opts(pid, &path, place.offset as usize, options).map_err(explain)
    };
    places.iter().map(one).collect()
}

fn explain(error: libbpf_rs::Error) -> Cause {
    if !has_batches() && !Capabilities::current().admin {
        Cause::new("uprobes need CAP_SYS_ADMIN on this kernel", "run as root")
    } else if !btf::has_field("task_struct", "utask") {
        Cause::new("the kernel has no uprobes", "use one with CONFIG_UPROBE_EVENTS")
    } else if error.kind() == ErrorKind::PermissionDenied {
        error.into()
    } else {
        Cause::without_fix(format!("the kernel refuses a probe there: {error:#}"))
    }
}
