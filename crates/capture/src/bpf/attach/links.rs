//! Attachments that are BPF links.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libbpf_rs::libbpf_sys as raw;
use perfdata::btf::Btf;
use rustc_hash::FxHashSet;

use super::{Found, cgroups};
use crate::sys::bpf::{self, Object, text};
use crate::sys::btf::kernel_btf;

/// `bpf_link_info`, whose union each kind of link reads in its own way.
#[repr(C, align(8))]
#[derive(Default)]
struct Info {
    kind: u32,
    id: u32,
    program: u32,
    _padding: u32,
    words: [u32; 12],
}

impl Info {
    fn of(link: BorrowedFd<'_>) -> io::Result<Self> {
        let mut info = Self::default();
        // SAFETY: it has the layout of the start of `bpf_link_info`, and no pointers.
        unsafe { bpf::fill(link, &mut info) }.map(|()| info)
    }

    /// # Safety
    /// For this kind of link, the union has a pointer to a name at `word`, then its length.
    unsafe fn name(link: BorrowedFd<'_>, word: usize) -> String {
        let (mut info, mut name) = (Self::default(), [0u8; 512]);
        let address = name.as_mut_ptr() as u64;
        let request = [address as u32, (address >> 32) as u32, name.len() as u32];
        info.words[word..][..3].copy_from_slice(&request);
        // SAFETY: the one pointer is to `name`, with its length, where the caller says it belongs.
        let _ = unsafe { bpf::fill(link, &mut info) };
        text(&name)
    }
}

fn open_each() -> io::Result<impl Iterator<Item = (OwnedFd, Info)>> {
    Ok(Object::Link.ids()?.into_iter().filter_map(|id| {
        let link = Object::Link.open(id).ok()?;
        Info::of(link.as_fd()).ok().map(|info| (link, info))
    }))
}

/// Each such link has a trampoline. The answer is yes if links cannot be listed.
pub fn has_tracing_links() -> bool {
    // A kind that is newer than this code may have one too.
    let is_tracing = |(_, info): (OwnedFd, Info)| {
        info.kind == raw::BPF_LINK_TYPE_TRACING || info.kind > raw::BPF_LINK_TYPE_SOCKMAP
    };
    open_each().map_or(true, |mut links| links.any(is_tracing))
}

pub fn scan(programs: &FxHashSet<u32>, found: &mut Found) -> io::Result<()> {
    for (link, info) in open_each()?.filter(|(_, info)| programs.contains(&info.program)) {
        describe(link.as_fd(), &info, found);
    }
    Ok(())
}

fn describe(link: BorrowedFd<'_>, info: &Info, found: &mut Found) {
    let (program, [first, second, third, ..]) = (info.program, info.words);
    match info.kind {
        raw::BPF_LINK_TYPE_RAW_TRACEPOINT => {
            // SAFETY: the tracepoint's name comes first.
            found.add(program, "tracepoint", unsafe { Info::name(link, 0) })
        }
        // SAFETY: the iterator's name comes first.
        raw::BPF_LINK_TYPE_ITER => found.add(program, "iter", unsafe { Info::name(link, 0) }),
        raw::BPF_LINK_TYPE_TRACING => {
            let hook = match first {
                raw::BPF_TRACE_FENTRY => "fentry",
                raw::BPF_TRACE_FEXIT => "fexit",
                raw::BPF_TRACE_FSESSION => "fsession",
                raw::BPF_MODIFY_RETURN => "fmod_ret",
                raw::BPF_LSM_MAC => "lsm",
                _ => {
                    found.replacements.push((program, second));
                    "freplace"
                }
            };
            found.add(program, hook, traced_function(program, second, third).unwrap_or_default());
        }
        raw::BPF_LINK_TYPE_PERF_EVENT => {
            let hook = match first {
                raw::BPF_PERF_EVENT_UPROBE => "uprobe",
                raw::BPF_PERF_EVENT_URETPROBE => "uretprobe",
                raw::BPF_PERF_EVENT_KPROBE => "kprobe",
                raw::BPF_PERF_EVENT_KRETPROBE => "kretprobe",
                raw::BPF_PERF_EVENT_TRACEPOINT => "tracepoint",
                // A counter, or anything before Linux 6.6.
                _ => return found.add_vague(program, "perf_event", ""),
            };
            // SAFETY: for these, the name follows the event's kind and its padding.
            found.add(program, hook, unsafe { Info::name(link, 2) });
        }
        raw::BPF_LINK_TYPE_CGROUP => {
            let id = u64::from(second) << 32 | u64::from(first);
            found.add_vague(program, &cgroups::hook_name(third), format!("id {id}"));
        }
        raw::BPF_LINK_TYPE_NETNS => {
            let hook = if second == raw::BPF_SK_LOOKUP { "sk_lookup" } else { "flow_dissector" };
            found.add(program, hook, format!("netns-{first}"));
        }
        raw::BPF_LINK_TYPE_NETFILTER => {
            found.add(program, "netfilter", format!("family {first} hook {second}"))
        }
        raw::BPF_LINK_TYPE_KPROBE_MULTI => found.add(program, "kprobe_multi", ""),
        raw::BPF_LINK_TYPE_UPROBE_MULTI => found.add(program, "uprobe_multi", ""),
        raw::BPF_LINK_TYPE_SOCKMAP => found.add(program, "sockmap", format!("map {first}")),
        // A device's link does not say its namespace, so the devices are asked instead.
        _ => {}
    }
}

/// `object` is the id of the kernel's BTF or a module's, or else of the program that is traced.
/// Linux 5.10 reports neither it nor the function.
fn traced_function(program: u32, object: u32, function: u32) -> Option<String> {
    let info_of = |id| bpf::program_by_id(id).ok();
    if function == 0 {
        return None;
    }
    let info = info_of(program)?;
    // Before Linux 5.19 a program does not say which BTF it is attached to.
    let is_vmlinux = info.attach_btf_id == 0 && object == 1 && info.type_ != raw::BPF_PROG_TYPE_EXT;
    if is_vmlinux || info.attach_btf_obj_id == object {
        let kernel = kernel_btf()?;
        return kernel.name(function).or_else(|| kernel.module(object)?.name(function));
    }
    let data = bpf::btf_by_id(info_of(object)?.btf_id).ok()?;
    Btf::parse(&data).ok()?.type_names().nth(function as usize).map(text)
}
