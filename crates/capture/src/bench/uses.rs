//! What an object's programs call and refer to, which tells how far a test run can be trusted.

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::fd::AsRawFd;

use libbpf_rs::libbpf_sys as raw;
use perfdata::bpf_code::{self, CALL, LOAD_CONSTANT};

use super::context;
use super::map::Map;
use crate::object::LoadedObject;
use crate::sys::btf::kernel_btf;

/// The offsets at which a classic load finds the link and the network header.
const HEADER_OFFSETS: [i32; 2] = [libc::SKF_LL_OFF, libc::SKF_NET_OFF];
/// In `struct __sk_buff`: `pkt_type`, and `vlan_present` to `vlan_proto`.
const PACKET_TYPE: usize = 4;
const VLAN_FIELDS: Range<usize> = 20..32;

#[derive(Default)]
pub struct Uses {
    helpers: BTreeSet<u32>,
    /// A module's functions have an empty name.
    kernel_functions: BTreeSet<String>,
    /// The index and the kind of each map.
    maps: BTreeSet<(usize, u32)>,
    has_classic_loads: bool,
    /// In any instruction, since a load may take its offset from a register.
    has_header_offsets: bool,
    context_fields: BTreeSet<usize>,
}

impl Uses {
    pub fn of(object: &LoadedObject) -> Self {
        let mut uses = Self::default();
        let programs = object.programs().iter();
        let programs: Vec<_> = programs.map(|it| bpf_code::decode(&it.code.instructions)).collect();
        uses.context_fields = programs.iter().flat_map(|it| context::fields_read(it)).collect();
        for it in programs.iter().flatten() {
            uses.has_classic_loads |= it.is_classic_load();
            uses.has_header_offsets |= HEADER_OFFSETS.contains(&(it.immediate & !0xffff));
            match (it.code, u32::from(it.source)) {
                (CALL, 0) => _ = uses.helpers.insert(it.immediate as u32),
                (CALL, raw::BPF_PSEUDO_KFUNC_CALL) => {
                    let name = kernel_btf().and_then(|btf| btf.name(it.immediate as u32));
                    uses.kernel_functions
                        .insert(name.filter(|_| it.offset == 0).unwrap_or_default());
                }
                (LOAD_CONSTANT, raw::BPF_PSEUDO_MAP_FD | raw::BPF_PSEUDO_MAP_VALUE) => {
                    let map = object.maps().find(|map| map.2.as_raw_fd() == it.immediate);
                    uses.maps.extend(map.map(|(index, declared, _)| (index, declared.kind)));
                }
                _ => {}
            }
        }
        uses
    }

    fn calls(&self, helpers: &[u32]) -> bool {
        helpers.iter().any(|helper| self.helpers.contains(helper))
    }

    fn calls_kernel(&self, part_of_name: &str) -> bool {
        self.kernel_functions.iter().any(|name| name.contains(part_of_name))
    }

    /// Whether it finds a header by the kernel's note of where that is.
    pub fn loads_relative(&self) -> bool {
        (self.has_classic_loads && self.has_header_offsets)
            || self.calls(&[raw::BPF_FUNC_skb_load_bytes_relative])
    }

    /// Of a program whose context is a `struct __sk_buff`.
    pub fn reads_packet_type(&self) -> bool {
        self.context_fields.contains(&PACKET_TYPE)
    }

    /// Likewise.
    pub fn needs_vlan_tag(&self) -> bool {
        self.context_fields.range(VLAN_FIELDS).next().is_some()
            || self.calls(&[raw::BPF_FUNC_skb_vlan_pop, raw::BPF_FUNC_skb_vlan_push])
    }

    /// A test run acts on no verdict, but these send a packet or track a connection at once.
    pub fn changes_network(&self) -> bool {
        self.calls(&[raw::BPF_FUNC_clone_redirect])
            || self.calls_kernel("_ct_")
            || self.kernel_functions.contains("")
    }

    /// Whether it keeps state that no system call can read and put back.
    pub fn has_hidden_state(&self) -> bool {
        self.calls(&[
            raw::BPF_FUNC_map_push_elem,
            raw::BPF_FUNC_map_pop_elem,
            raw::BPF_FUNC_timer_init,
            raw::BPF_FUNC_kptr_xchg,
            raw::BPF_FUNC_task_storage_get,
            raw::BPF_FUNC_cgrp_storage_get,
        ]) || ["bpf_obj_new", "bpf_wq_", "bpf_arena_"].iter().any(|name| self.calls_kernel(name))
            || self.maps.iter().any(|map| map.1 == raw::BPF_MAP_TYPE_ARENA)
    }

    /// The ways in which it may take other paths here than on a device.
    pub fn unlike_live(&self, object: &LoadedObject) -> Vec<String> {
        let mut found = Vec::new();
        for &(index, kind) in &self.maps {
            let Some((declared, _)) = object.map(index) else { continue };
            let has_entry = |map: Map<'_>| {
                (0..declared.max_entries).any(|slot| map.get(&slot.to_ne_bytes()).is_some())
            };
            let is_empty = || !Map::of(object, index).is_ok_and(has_entry);
            let lack = match kind {
                raw::BPF_MAP_TYPE_PROG_ARRAY if is_empty() => "no programs, so tail calls fail",
                raw::BPF_MAP_TYPE_ARRAY_OF_MAPS if is_empty() => "no maps",
                raw::BPF_MAP_TYPE_DEVMAP | raw::BPF_MAP_TYPE_CPUMAP if is_empty() => {
                    "no entries, so redirects fail"
                }
                raw::BPF_MAP_TYPE_XSKMAP => "no sockets, so redirects fail",
                raw::BPF_MAP_TYPE_PERF_EVENT_ARRAY => "no reader, so output fails early",
                _ => continue,
            };
            found.push(format!("{} has {lack}", declared.name));
        }
        let clocks = [
            raw::BPF_FUNC_ktime_get_ns,
            raw::BPF_FUNC_ktime_get_boot_ns,
            raw::BPF_FUNC_ktime_get_coarse_ns,
            raw::BPF_FUNC_ktime_get_tai_ns,
            raw::BPF_FUNC_jiffies64,
        ];
        if self.calls(&clocks) {
            found.push("it reads the clock, and packets come at once, not at their stamps".into());
        }
        let sockets = [
            raw::BPF_FUNC_sk_lookup_tcp,
            raw::BPF_FUNC_sk_lookup_udp,
            raw::BPF_FUNC_skc_lookup_tcp,
        ];
        if self.changes_network() {
            found.push("it could change the network, so it ran in an empty namespace".into());
        } else if self.calls(&sockets) || self.calls(&[raw::BPF_FUNC_fib_lookup]) {
            found.push(
                "it looks up this machine's routes or sockets, from the loopback device".into(),
            );
        }
        found
    }
}
