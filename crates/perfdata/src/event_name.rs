//! A name for an event whose recording gives none.

use crate::Attr;
use crate::attr::{flag, kind};

const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 12] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
    "bpf-output",
    "cgroup-switches",
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const CACHE_RESULTS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

impl Attr {
    /// The name that `-e` would take for this event.
    pub fn default_name(&self) -> String {
        // The high half of a generic event's number picks the PMU on hybrid machines.
        let number = self.config as u32 as usize;
        let known = match self.kind {
            kind::HARDWARE => HARDWARE.get(number).map(|&name| name.to_owned()),
            kind::SOFTWARE => SOFTWARE.get(number).map(|&name| name.to_owned()),
            kind::CACHE => cache_name(number),
            kind::RAW => Some(format!("raw {:#x}", self.config)),
            _ => None,
        };
        let name = known.unwrap_or_else(|| format!("type {} config {:#x}", self.kind, self.config));
        let mut modifiers = String::new();
        let levels =
            [(flag::EXCLUDE_KERNEL, 'k'), (flag::EXCLUDE_USER, 'u'), (flag::EXCLUDE_HV, 'h')];
        if levels.iter().any(|&(excluded, _)| self.has(excluded)) {
            modifiers.extend(levels.iter().filter(|level| !self.has(level.0)).map(|level| level.1));
        }
        modifiers.push_str(&"p".repeat(self.precise().into()));
        if modifiers.is_empty() { name } else { format!("{name}:{modifiers}") }
    }
}

fn cache_name(number: usize) -> Option<String> {
    let cache = CACHES.get(number & 0xff)?;
    let result = CACHE_RESULTS.get(number >> 8 & 0xff)?.get(number >> 16)?;
    Some(format!("{cache}-{result}"))
}
