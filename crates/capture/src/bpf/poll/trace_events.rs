//! The tracepoints and probes that perf events listen to. They take the kernel's ways to tracing
//! programs too, and a reader must know that to charge the right one.

use std::mem::MaybeUninit;

use libbpf_rs::Link;
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use rustc_hash::FxHashSet;

use crate::sys::bpf::{self, text};
use crate::sys::{Cause, load};

crate::sys::include_skeleton!(skeleton, "trace_events");

/// The size of the BPF program's `struct found`, and of its first field.
const FOUND_BYTES: usize = 128;
const CATEGORY_BYTES: usize = 32;

#[derive(Default)]
pub struct TraceEvents {
    /// Loaded by the first poll, and `None` inside if the kernel refused it.
    iterator: Option<Option<Link>>,
    seen: FxHashSet<String>,
}

impl TraceEvents {
    /// Returns the events that are new, as `CATEGORY:NAME`.
    pub fn poll(&mut self) -> Vec<String> {
        let iterator = self.iterator.get_or_insert_with(|| attach().ok().flatten());
        let output = iterator.as_ref().and_then(|link| bpf::iterate(link).ok()).unwrap_or_default();
        let names = output.as_chunks().0.iter().flat_map(names);
        names.filter(|name| self.seen.insert(name.clone())).collect()
    }
}

fn attach() -> Result<Option<Link>, Cause> {
    load::prepare()?;
    let mut place = MaybeUninit::uninit();
    let mut skeleton = skeleton::TraceEventsSkelBuilder::default().open(&mut place)?.load()?;
    skeleton.attach()?;
    Ok(skeleton.links.perfbee_events.take())
}

fn names(found: &[u8; FOUND_BYTES]) -> Vec<String> {
    let [strings @ .., is_static] = found;
    let (category, name) = (text(&strings[..CATEGORY_BYTES]), text(&strings[CATEGORY_BYTES..]));
    match category.as_str() {
        _ if *is_static != 0 => vec![format!("{category}:{name}")],
        "syscalls" | "kprobes" | "uprobes" => vec![format!("{category}:{name}")],
        // Whoever made the probe chose its category, which does not tell its kind.
        _ => vec![format!("kprobes:{name}"), format!("uprobes:{name}")],
    }
}
