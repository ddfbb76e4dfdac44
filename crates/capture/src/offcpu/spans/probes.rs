//! Loads `spans.bpf.c` for one `--span`, and puts its programs in place.

use std::mem::MaybeUninit;
use std::ptr;

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags};
use perfdata::extension::Span;
use rustc_hash::FxHashSet;

use super::skeleton::types::{open_span, span_faults, span_kind, span_state};
use super::skeleton::{SpansSkel, SpansSkelBuilder};
use super::{Role, SpanKind, SpanPlan};
use crate::offcpu::{gap, tasks};
use crate::source::Sink;
use crate::sys::uprobe::{self, Place};
use crate::sys::{Cause, Plain, procfs};
use crate::target::binaries;

const MOST_WATCHED_RETURNS: usize = 256;
const SPANS_IN_A_BATCH: u32 = 1024;

// SAFETY: it holds only integers.
unsafe impl Plain for open_span {}

pub struct Probes {
    pub name: String,
    index: u16,
    links: Vec<Link>,
    skeleton: SpansSkel<'static>,
    /// By process and address.
    watched_returns: FxHashSet<(u32, u64)>,
}

/// A span that the programs have not sent. It reaches to now, unless it `has_ended`.
pub struct OpenSpan {
    pub span: Span,
    pub has_ended: bool,
    pub is_cut_short: bool,
}

impl Probes {
    pub fn attach(
        plan: &SpanPlan,
        index: u16,
        maps: (&impl MapCore, &impl MapCore),
    ) -> Result<Self, Cause> {
        let skeleton = load(plan, index, maps)?;
        let progs = &skeleton.progs;
        let mut links = vec![progs.perfbee_gone.attach()?];
        if let SpanKind::SystemCall(_) = plan.kind {
            links.extend([progs.perfbee_called.attach()?, progs.perfbee_call.attach()?]);
        } else {
            links.push(progs.perfbee_replaced.attach()?);
        }
        let mut in_order: Vec<_> = plan.probes.iter().collect();
        in_order.sort_by_key(|probes| probes.role);
        for probes in in_order {
            let program = match probes.role {
                Role::Begin => &progs.perfbee_begin,
                Role::End => &progs.perfbee_end,
                Role::Loop => &progs.perfbee_loop,
                Role::TailCall => &progs.perfbee_tail,
                Role::Land => &progs.perfbee_land,
            };
            links.extend(uprobe::attach(program, &probes.file, &probes.places, None)?);
        }
        let (name, watched_returns) = (plan.name.clone(), FxHashSet::default());
        Ok(Self { name, index, links, skeleton, watched_returns })
    }

    pub fn set_on(&mut self, is_on: bool) {
        self.skeleton.maps.bss_data.iter_mut().for_each(|globals| globals.is_on = is_on);
    }

    /// Probes the place that a tail call will return to. The address is that process's word, so the
    /// probe goes into no other.
    pub fn watch_return(&mut self, pid: u32, address: u64) {
        if !self.watched_returns.contains(&(pid, address)) {
            let has_room = self.watched_returns.len() < MOST_WATCHED_RETURNS;
            let found = has_room.then(|| binaries::code_at(pid, address)).flatten();
            let Some((binary, offset)) = found else { return };
            let (land, place) = (&self.skeleton.progs.perfbee_land, Place { offset, semaphore: 0 });
            // Spans that go without it are counted as cut short.
            let Ok(links) = uprobe::attach(land, &binary.file, &[place], Some(pid)) else { return };
            self.links.extend(links);
            self.watched_returns.insert((pid, address));
        }
        let site = [address, pid.into()].map(u64::to_ne_bytes);
        let _ = self.skeleton.maps.asked_sites.update(site.as_flattened(), &[1], MapFlags::ANY);
    }

    pub fn take_gap(&mut self, sink: &mut Sink) {
        if let Some(globals) = self.skeleton.maps.bss_data.as_deref_mut() {
            gap::take(&mut globals.gap.since, &mut globals.gap.until, sink);
        }
    }

    pub fn open_spans(&self, now: u64) -> Vec<OpenSpan> {
        let table = &self.skeleton.maps.open_spans;
        let entries = table.lookup_batch(SPANS_IN_A_BATCH, MapFlags::ANY, MapFlags::ANY);
        let open = entries.into_iter().flatten().filter_map(|(key, value)| {
            let open_span { start, seen, pid, tid, state, .. } = Plain::take(&mut &value[..])?;
            // No hook sees the goroutines of a process that exits.
            let is_goroutine = key.get(8..).is_some_and(|process| process != [0; 8]);
            let is_cut_short = span_state(state) == span_state::STATE_UNWATCHED;
            let has_ended = is_cut_short || span_state(state) == span_state::STATE_ESCAPED;
            let end = if has_ended || is_goroutine && procfs::is_gone(pid) { seen } else { now };
            let span =
                Span { name: self.index, pid, tid, start, length: end.saturating_sub(start) };
            Some(OpenSpan { span, has_ended, is_cut_short })
        });
        open.collect()
    }

    pub fn faults(&self) -> span_faults {
        let globals = self.skeleton.maps.bss_data.as_deref();
        // SAFETY: it is a reference, read as volatile because the kernel writes there too.
        globals.map(|globals| unsafe { ptr::read_volatile(&globals.faults) }).unwrap_or_default()
    }
}

fn load(
    plan: &SpanPlan,
    index: u16,
    (threads, ring): (&impl MapCore, &impl MapCore),
) -> Result<SpansSkel<'static>, Cause> {
    // The skeleton borrows a place for one pointer.
    let mut open = SpansSkelBuilder::default().open(Box::leak(Box::new(MaybeUninit::uninit())))?;
    if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
        constants.name = index.into();
        constants.timeline_bytes = ring.max_entries().into();
        (constants.kind, constants.system_call) = match plan.kind {
            SpanKind::Function => (span_kind::SPAN_FUNCTION, 0),
            SpanKind::GoFunction => (span_kind::SPAN_GO_FUNCTION, 0),
            SpanKind::Markers => (span_kind::SPAN_MARKERS, 0),
            SpanKind::SystemCall(number) => (span_kind::SPAN_SYSTEM_CALL, number),
        };
        constants.return_sites.iter_mut().zip(&plan.return_sites).for_each(|(to, it)| *to = *it);
    }
    open.maps.threads.reuse_fd(threads.as_fd())?;
    open.maps.timeline_ring.reuse_fd(ring.as_fd())?;
    open.maps.open_spans.set_max_entries(tasks::table_size())?;
    let (progs, is_call) = (&mut open.progs, matches!(plan.kind, SpanKind::SystemCall(_)));
    for program in [
        &mut progs.perfbee_begin,
        &mut progs.perfbee_end,
        &mut progs.perfbee_loop,
        &mut progs.perfbee_tail,
        &mut progs.perfbee_land,
    ] {
        program.set_autoload(!is_call);
        uprobe::prepare(program);
    }
    progs.perfbee_call.set_autoload(is_call);
    progs.perfbee_called.set_autoload(is_call);
    Ok(open.load()?)
}
