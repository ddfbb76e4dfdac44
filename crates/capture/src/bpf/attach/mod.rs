//! Where programs are attached. The kernel has no one list of that: each kind of hook has its own.

mod cgroups;
mod links;
mod network;
mod processes;
mod struct_ops;

use std::io;

use libbpf_rs::libbpf_sys as raw;
pub use links::has_tracing_links;
use perfdata::extension::BpfAttachment;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::sys::bpf;

pub struct Scan {
    /// Sorted by program.
    pub attachments: Vec<BpfAttachment>,
    /// For a program, a process that holds it or one of its links.
    pub holders: FxHashMap<u32, u32>,
    /// Some of the programs are of a kind that a perf event carries to a tracepoint or a probe.
    pub has_event_programs: bool,
}

/// What has been found so far.
#[derive(Default)]
struct Found {
    exact: Vec<BpfAttachment>,
    /// These lack a detail, and count only for a program that has no other.
    vague: Vec<BpfAttachment>,
    /// Each program that replaces a function, with the program that has the function.
    replacements: Vec<(u32, u32)>,
}

impl Found {
    fn add(&mut self, program: u32, hook: &str, target: impl Into<String>) {
        self.exact.push(BpfAttachment { program, hook: hook.to_owned(), target: target.into() });
    }

    fn add_vague(&mut self, program: u32, hook: &str, target: impl Into<String>) {
        self.vague.push(BpfAttachment { program, hook: hook.to_owned(), target: target.into() });
    }
}

/// Looks only where these `programs` can be attached, and only at the descriptors and the network
/// namespaces of these `pids`.
pub fn scan(programs: &[u32], pids: &[u32], with_holders: bool) -> io::Result<Scan> {
    let wanted: FxHashSet<u32> = programs.iter().copied().collect();
    let (mut found, mut holders) = (Found::default(), FxHashMap::default());
    links::scan(&wanted, &mut found)?;

    let kind_of = |&id| Some(bpf::program_by_id(id).ok()?.type_);
    let hosts = found.replacements.iter().map(|(_, host)| host);
    let kinds: FxHashSet<u32> = programs.iter().chain(hosts).filter_map(kind_of).collect();
    let any = |some: &[u32]| some.iter().any(|kind| kinds.contains(kind));
    cgroups::scan(&kinds, &mut found);
    if any(&[raw::BPF_PROG_TYPE_XDP, raw::BPF_PROG_TYPE_SCHED_CLS]) {
        network::scan(pids, any(&[raw::BPF_PROG_TYPE_SCHED_CLS]), &mut found);
    }
    if any(&[raw::BPF_PROG_TYPE_STRUCT_OPS]) {
        struct_ops::scan(&mut found)?;
    }
    let has_event_programs = any(&[raw::BPF_PROG_TYPE_KPROBE, raw::BPF_PROG_TYPE_TRACEPOINT]);
    if with_holders || has_event_programs {
        holders = processes::scan(pids, &mut found);
    }

    let Found { exact: mut attachments, vague, replacements } = found;
    let placed: FxHashSet<u32> = attachments.iter().map(|found| found.program).collect();
    attachments.extend(vague.into_iter().filter(|found| !placed.contains(&found.program)));
    // libxdp puts each program in a dispatcher this way, and only the dispatcher is on the device.
    for (program, host) in replacements {
        let places = attachments.iter().filter(|found| found.program == host).cloned();
        attachments
            .extend(places.map(|place| BpfAttachment { program, ..place }).collect::<Vec<_>>());
    }
    attachments.retain(|found| wanted.contains(&found.program));
    attachments.sort();
    attachments.dedup();
    Ok(Scan { attachments, holders, has_event_programs })
}

/// The programs on one hook of a cgroup or a device.
fn query(target: i32, hook: u32) -> Vec<u32> {
    let mut ids = [0; 64];
    let mut options = raw::bpf_prog_query_opts {
        sz: size_of::<raw::bpf_prog_query_opts>() as _,
        prog_ids: ids.as_mut_ptr(),
        __bindgen_anon_1: raw::bpf_prog_query_opts__bindgen_ty_1 { count: ids.len() as u32 },
        ..Default::default()
    };
    // SAFETY: the one pointer is to `ids`, with its length.
    unsafe { raw::bpf_prog_query_opts(target, hook, &mut options) };
    ids.into_iter().take_while(|&id| id != 0).collect()
}
