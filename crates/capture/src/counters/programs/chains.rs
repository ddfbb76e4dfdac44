//! Which programs lead to others, by a tail call or by freplace.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use libbpf_rs::libbpf_sys as raw;
use rustc_hash::FxHashSet;

use crate::sys::bpf::{self, Object};
use crate::sys::programs::Loaded;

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
            for program in bpf::prog_array(id).unwrap_or_default().into_values() {
                self.filled_tables.insert(id);
                self.tail_called.insert(program);
            }
        }
        self.replaced
            .extend(Object::Link.ids().unwrap_or_default().into_iter().filter_map(replaced_by));
        self.last_scan = Some((began, began.elapsed()));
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
    let info = bpf::link_info(Object::Link.open(link).ok()?.as_fd()).ok()?;
    if info.type_ != raw::BPF_LINK_TYPE_TRACING {
        return None;
    }
    let kind = bpf::program_by_id(info.prog_id).ok()?.type_;
    // SAFETY: the link's type says which member of the union is filled.
    (kind == raw::BPF_PROG_TYPE_EXT)
        .then_some(unsafe { info.__bindgen_anon_1.tracing.target_obj_id })
}
