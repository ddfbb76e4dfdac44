//! Keeps a thread that has two copies of an event from counting twice.
//!
//! A thread that starts while `-p` attaches may or may not have inherited its parent's events, and
//! the kernel does not say which. So it gets its own, and only the copy that speaks first is heard.

use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Overlap {
    /// For each thread: the CPU, the event, and the kernel's id of the copy that is heard.
    heard: FxHashMap<u32, Vec<(u32, usize, u64)>>,
}

impl Overlap {
    pub fn admits(&mut self, tid: u32, cpu: u32, event: usize, id: u64) -> bool {
        let copies = self.heard.entry(tid).or_default();
        if let Some(copy) = copies.iter().find(|copy| (copy.0, copy.1) == (cpu, event)) {
            return copy.2 == id;
        }
        copies.push((cpu, event, id));
        true
    }

    /// The thread's id may go to a thread with other copies.
    pub fn forget(&mut self, tid: u32) {
        self.heard.remove(&tid);
    }
}
