//! The maps that an object declares.

use libbpf_rs::libbpf_sys as raw;

use super::handle;

#[derive(Debug, Clone)]
pub struct DeclaredMap {
    pub name: String,
    /// `enum bpf_map_type`.
    pub kind: u32,
    pub key_size: usize,
    pub value_size: usize,
    pub max_entries: u32,
    /// The section of global data that it holds.
    pub section: Option<String>,
    /// 0 where the object gives none.
    pub(crate) key_type: u32,
    pub(crate) value_type: u32,
    flags: u32,
}

impl DeclaredMap {
    /// # Safety
    /// The map's object is open.
    pub(super) unsafe fn of(map: *const raw::bpf_map, section: Option<String>) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            Self {
                name: handle::text(raw::bpf_map__name(map)),
                kind: raw::bpf_map__type(map),
                key_size: raw::bpf_map__key_size(map) as usize,
                value_size: raw::bpf_map__value_size(map) as usize,
                max_entries: raw::bpf_map__max_entries(map),
                section,
                key_type: raw::bpf_map__btf_key_type_id(map),
                value_type: raw::bpf_map__btf_value_type_id(map),
                flags: raw::bpf_map__map_flags(map),
            }
        }
    }

    pub fn is_array(&self) -> bool {
        matches!(self.kind, raw::BPF_MAP_TYPE_ARRAY | raw::BPF_MAP_TYPE_PERCPU_ARRAY)
    }

    pub fn is_per_cpu(&self) -> bool {
        libbpf_rs::MapType::from(self.kind).is_percpu()
    }

    pub fn evicts(&self) -> bool {
        matches!(self.kind, raw::BPF_MAP_TYPE_LRU_HASH | raw::BPF_MAP_TYPE_LRU_PERCPU_HASH)
    }

    /// Whether it has keys with plain bytes for values.
    pub fn holds_data(&self) -> bool {
        self.is_array()
            || self.kind == raw::BPF_MAP_TYPE_LPM_TRIE
            || libbpf_rs::MapType::from(self.kind).is_hash_map()
    }

    /// Whether programs can only read it.
    pub fn is_constant(&self) -> bool {
        self.flags & raw::BPF_F_RDONLY_PROG != 0
    }

    /// The size of a value as system calls read and write it.
    pub fn bytes_for_all_cpus(&self) -> usize {
        // libbpf could have made no per-CPU map if this failed.
        let cpus = || libbpf_rs::num_possible_cpus().unwrap_or(1);
        match self.is_per_cpu() {
            true => self.value_size.next_multiple_of(8) * cpus(),
            false => self.value_size,
        }
    }
}

/// Gives one entry to a map, and to its inner maps, if it has none and its kind needs some.
///
/// # Safety
/// The map's object is open, and the map is not made yet.
pub(super) unsafe fn give_an_entry(map: *mut raw::bpf_map) {
    const NEED_NO_SIZE: [u32; 7] = [
        // libbpf gives it an entry for each CPU.
        raw::BPF_MAP_TYPE_PERF_EVENT_ARRAY,
        raw::BPF_MAP_TYPE_CGROUP_STORAGE,
        raw::BPF_MAP_TYPE_PERCPU_CGROUP_STORAGE,
        raw::BPF_MAP_TYPE_SK_STORAGE,
        raw::BPF_MAP_TYPE_INODE_STORAGE,
        raw::BPF_MAP_TYPE_TASK_STORAGE,
        raw::BPF_MAP_TYPE_CGRP_STORAGE,
    ];
    // SAFETY: as the caller promises. An inner map belongs to its outer one.
    unsafe {
        if raw::bpf_map__max_entries(map) == 0 && !NEED_NO_SIZE.contains(&raw::bpf_map__type(map)) {
            // libbpf rounds a ring up to a page.
            raw::bpf_map__set_max_entries(map, 1);
        }
        let inner = raw::bpf_map__inner_map(map);
        if !inner.is_null() {
            give_an_entry(inner);
        }
    }
}
