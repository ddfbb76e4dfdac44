//! Which programs lead to others, by a tail call or by freplace.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use libbpf_rs::libbpf_sys as raw;
use rustc_hash::FxHashSet;

use crate::bpf::programs::Loaded;
use crate::bpf::sys::{self, Object};

/// Scans take at most one part in this many of our time.
const PAUSE_FACTOR: u32 = 50;

/// All that has ever been seen. An object that vanishes during a scan is passed over.
#[derive(Default)]
pub struct Chains {
    filled_tables: FxHashSet<u32>,
    tail_called: FxHashSet<u32>,
    /// Programs with a replaced function. 0 if the kernel does not say which.
    replaced: FxHashSet<u32>,
    last_scan: Option<(Instant, Duration)>,
}

impl Chains {
    pub fn refresh(&mut self) {
        if self.last_scan.is_some_and(|(at, took)| at.elapsed() < took * PAUSE_FACTOR) {
            return;
        }
        let began = Instant::now();
        for id in Object::Map.ids().unwrap_or_default() {
            self.read_table(id);
        }
        self.replaced
            .extend(Object::Link.ids().unwrap_or_default().into_iter().filter_map(replaced_by));
        self.last_scan = Some((began, began.elapsed()));
    }

    fn read_table(&mut self, id: u32) {
        let Ok(map) = Object::Map.open(id) else { return };
        let Ok(info) = sys::map_info(map.as_fd()) else { return };
        if info.type_ != raw::BPF_MAP_TYPE_PROG_ARRAY {
            return;
        }
        for slot in 0..info.max_entries {
            let mut program = [0; 4];
            // SAFETY: a tail-call table has keys and values of four bytes.
            if unsafe { sys::lookup(map.as_fd(), slot, &mut program) }.is_ok() {
                self.filled_tables.insert(id);
                self.tail_called.insert(u32::from_ne_bytes(program));
            }
        }
    }

    pub fn is_tail_called(&self, program: &Loaded) -> bool {
        self.tail_called.contains(&program.id)
    }

    pub fn makes_tail_calls(&self, program: &Loaded) -> bool {
        program.map_ids.iter().any(|map| self.filled_tables.contains(map))
    }

    pub fn is_replaced(&self, program: &Loaded) -> bool {
        self.replaced.contains(&program.id)
    }

    /// Linux 5.13 was the first to say what a freplace program replaces.
    pub fn may_be_replaced(&self, program: &Loaded) -> bool {
        self.replaced.contains(&0) && program.btf_id != 0 && program.kind != raw::BPF_PROG_TYPE_EXT
    }
}

fn replaced_by(link: u32) -> Option<u32> {
    let mut info = raw::bpf_link_info::default();
    // SAFETY: it is all zeros, so it has no pointers.
    unsafe { sys::fill(Object::Link.open(link).ok()?.as_fd(), &mut info) }.ok()?;
    if info.type_ != raw::BPF_LINK_TYPE_TRACING {
        return None;
    }
    let kind = sys::program_info(Object::Program.open(info.prog_id).ok()?.as_fd()).ok()?.type_;
    // SAFETY: the link's type says which member of the union is filled.
    (kind == raw::BPF_PROG_TYPE_EXT)
        .then_some(unsafe { info.__bindgen_anon_1.tracing.target_obj_id })
}
