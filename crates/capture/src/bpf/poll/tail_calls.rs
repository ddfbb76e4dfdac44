//! What the tail-call tables hold.

use std::collections::BTreeMap;

use perfdata::extension::BpfTailCall;

use crate::sys::bpf::{self, Object};
use crate::sys::clock::now;

#[derive(Default)]
pub struct ProgArrays(BTreeMap<u32, Option<Slots>>);

/// The program in each slot that has one.
type Slots = BTreeMap<u32, u32>;

impl ProgArrays {
    /// Returns the slots that have changed.
    pub fn poll(&mut self, clockid: i32) -> Vec<BpfTailCall> {
        let ids = Object::Map.ids().unwrap_or_default();
        self.0.retain(|id, _| ids.binary_search(id).is_ok());
        let mut changes = Vec::new();
        for map in ids {
            // Any other kind of map is looked at only once.
            let Some(known) = self.0.entry(map).or_insert(Some(Slots::new())).take() else {
                continue;
            };
            let Some(slots) = bpf::prog_array(map) else { continue };
            let emptied =
                known.keys().filter(|slot| !slots.contains_key(slot)).map(|slot| (slot, &0));
            let set = slots.iter().filter(|&(slot, program)| known.get(slot) != Some(program));
            let time = now(clockid);
            changes.extend(emptied.chain(set).map(|(&slot, &program)| BpfTailCall {
                map,
                slot,
                program,
                time,
            }));
            self.0.insert(map, Some(slots));
        }
        changes
    }
}
