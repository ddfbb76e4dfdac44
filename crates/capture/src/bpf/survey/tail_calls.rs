//! What the tail-call tables hold.

use std::collections::BTreeMap;
use std::os::fd::AsFd;

use perfdata::extension::{BpfMap, BpfTailCall};

use crate::bpf::sys::{self, Object};
use crate::record::now;

#[derive(Default)]
pub struct Tables(BTreeMap<u32, Option<Table>>);

struct Table {
    size: u32,
    /// The program in each slot that has one.
    slots: BTreeMap<u32, u32>,
}

impl Tables {
    /// Returns the slots that have changed.
    pub fn poll(&mut self, clockid: i32) -> Vec<BpfTailCall> {
        let ids = Object::Map.ids().unwrap_or_default();
        self.0.retain(|id, _| ids.binary_search(id).is_ok());
        let mut changes = Vec::new();
        for map in ids {
            let Some(table) = self.0.entry(map).or_insert_with(|| Table::new(map)) else {
                continue;
            };
            // The kernel empties a table when its last descriptor closes, so none is kept.
            let Ok(fd) = Object::Map.open(map) else { continue };
            for slot in 0..table.size {
                let mut value = [0; 4];
                // SAFETY: a tail-call table has keys and values of four bytes. An empty slot is an
                // error, and leaves the 0.
                let _ = unsafe { sys::lookup(fd.as_fd(), slot, &mut value) };
                let program = u32::from_ne_bytes(value);
                let before = match program {
                    0 => table.slots.remove(&slot),
                    _ => table.slots.insert(slot, program),
                };
                if before.unwrap_or(0) != program {
                    changes.push(BpfTailCall { map, slot, program, time: now(clockid) });
                }
            }
        }
        changes
    }
}

impl Table {
    /// `None` for any other kind of map.
    fn new(map: u32) -> Option<Self> {
        let info = sys::map_info(Object::Map.open(map).ok()?.as_fd()).ok()?;
        (info.type_ == BpfMap::PROG_ARRAY)
            .then(|| Self { size: info.max_entries, slots: BTreeMap::new() })
    }
}
