//! Programs on network devices, in every network namespace.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use libbpf_rs::libbpf_sys as raw;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Found, query};
use crate::sys::bpf::text;
use crate::sys::netlink::{self, attribute, number};

const LINK_HEADER: usize = 16;
const FILTER_HEADER: usize = 20;
/// `IFLA_XDP_DRV_PROG_ID`, `IFLA_XDP_SKB_PROG_ID` and `IFLA_XDP_HW_PROG_ID`.
const XDP_PROGRAM_IDS: [u16; 3] = [5, 6, 7];
const TCA_BPF_ID: u16 = 11;
const SKIP_STATISTICS: [u8; 8] = [8, 0, libc::IFLA_EXT_MASK as u8, 0, 1 << 3, 0, 0, 0];

/// The handle of each parent of classic filters.
const FILTER_PARENTS: [(u32, &str); 3] =
    [(0xffff_fff2, "tc/ingress"), (0xffff_fff3, "tc/egress"), (0, "tc/root")];
const QUERIED_HOOKS: [(u32, &str); 4] = [
    (raw::BPF_TCX_INGRESS, "tcx/ingress"),
    (raw::BPF_TCX_EGRESS, "tcx/egress"),
    (raw::BPF_NETKIT_PRIMARY, "netkit/primary"),
    (raw::BPF_NETKIT_PEER, "netkit/peer"),
];

pub fn scan(pids: &[u32], with_filters: bool, found: &mut Found) {
    let _ = scan_here("", with_filters, found);
    let others = other_namespaces(pids);
    if others.is_empty() {
        return;
    }
    let visit = || {
        for (path, suffix) in others.values() {
            let Ok(namespace) = File::open(path) else { continue };
            if move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
                .is_ok()
            {
                let _ = scan_here(suffix, with_filters, found);
            }
        }
    };
    // A thread of its own, so that no other work ever runs in the wrong namespace.
    std::thread::scope(|scope| drop(std::thread::Builder::new().spawn_scoped(scope, visit)));
}

/// By inode: a file that is the namespace, and what follows the names of its devices.
fn other_namespaces(pids: &[u32]) -> BTreeMap<u64, (PathBuf, String)> {
    let inode = |path: &PathBuf| fs::metadata(path).ok().map(|file| file.ino());
    let named = fs::read_dir("/run/netns").into_iter().flatten().flatten();
    let named = named.map(|entry| (entry.path(), Some(text(entry.file_name().as_encoded_bytes()))));
    let used = pids.iter().map(|pid| (format!("/proc/{pid}/ns/net").into(), None));
    let mut namespaces = BTreeMap::new();
    for (path, name) in named.chain(used) {
        let Some(inode) = inode(&path) else { continue };
        let suffix = || format!("@{}", name.unwrap_or_else(|| format!("netns-{inode}")));
        namespaces.entry(inode).or_insert_with(|| (path, suffix()));
    }
    namespaces.remove(&inode(&"/proc/thread-self/ns/net".into()).unwrap_or(0));
    namespaces
}

fn scan_here(suffix: &str, with_filters: bool, found: &mut Found) -> io::Result<()> {
    let socket = netlink::socket(libc::NETLINK_ROUTE, 0, 0)?;
    let request = [&[0; LINK_HEADER][..], &SKIP_STATISTICS].concat();
    let mut devices = Vec::new();
    netlink::dump(&socket, libc::RTM_GETLINK, &request, |message| {
        let Some((header, attributes)) = message.split_at_checked(LINK_HEADER) else { return };
        let name = text(attribute(attributes, libc::IFLA_IFNAME).unwrap_or_default()) + suffix;
        let xdp = attribute(attributes, libc::IFLA_XDP).unwrap_or_default();
        for program in XDP_PROGRAM_IDS.iter().filter_map(|&kind| number(attribute(xdp, kind)?)) {
            found.add(program, "xdp", &name);
        }
        devices.extend(number(&header[4..]).map(|index| (index, name)));
    })?;
    for (index, name) in devices.iter().filter(|_| with_filters) {
        for (hook, hook_name) in QUERIED_HOOKS {
            query(*index as i32, hook).into_iter().for_each(|id| found.add(id, hook_name, name));
        }
        scan_filters(&socket, *index, name, found)?;
    }
    Ok(())
}

fn scan_filters(socket: &OwnedFd, index: u32, device: &str, found: &mut Found) -> io::Result<()> {
    let mut ingress = Vec::new();
    for (parent, hook) in FILTER_PARENTS {
        let request = [0, index, 0, parent, 0].map(u32::to_ne_bytes);
        let mut programs = Vec::new();
        netlink::dump(socket, libc::RTM_GETTFILTER, request.as_flattened(), |message| {
            programs.extend(filter_program(message));
        })?;
        // The old `ingress` qdisc has one list of filters, and answers for either side with it.
        if programs.is_empty()
            || hook == "tc/egress" && programs == ingress && !has_two_sides(socket, index)?
        {
            continue;
        }
        programs.iter().for_each(|&program| found.add(program, hook, device));
        ingress = programs;
    }
    Ok(())
}

fn filter_program(message: &[u8]) -> Option<u32> {
    let attributes = message.get(FILTER_HEADER..)?;
    attribute(attributes, libc::TCA_KIND).filter(|&kind| kind == b"bpf\0")?;
    number(attribute(attribute(attributes, libc::TCA_OPTIONS)?, TCA_BPF_ID)?)
}

fn has_two_sides(socket: &OwnedFd, index: u32) -> io::Result<bool> {
    let mut answer = false;
    netlink::dump(socket, libc::RTM_GETQDISC, &[0; FILTER_HEADER], |message| {
        let Some((header, attributes)) = message.split_at_checked(FILTER_HEADER) else { return };
        answer |= number(&header[4..]) == Some(index)
            && attribute(attributes, libc::TCA_KIND) == Some(b"clsact\0");
    })?;
    Ok(answer)
}
