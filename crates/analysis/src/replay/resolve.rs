//! Turns planned samples into resolved ones, on any thread.

use std::ops::Range;

use perfdata::record::misc;
use perfdata::{Attr, Malformed, Words};

use super::interpreter::InterpreterFrames;
use super::locate::{Cache, Locator};
use super::modules::Modules;
use super::plan::{Plan, Planned};
use super::stack::StackBuilder;
use super::{scheduler, wait_layout};
use crate::about::SampleCounts;
use crate::sample::Kind;
use crate::{GapCause, LocationId, Recording, Sample, StackEntry};

/// What one thread keeps from part to part.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Resolver {
    pub counts: SampleCounts,
    cache: Cache,
    stack: Vec<StackEntry>,
    unwound: Vec<unwind::Frame>,
    roles: scheduler::Roles,
    interpreter: InterpreterFrames,
}

/// What all threads share while they resolve a plan.
pub(super) struct Shared<'a> {
    pub recording: Recording<'a>,
    pub modules: &'a Modules,
    pub plan: &'a Plan<'a>,
    pub wants_callers: bool,
    pub hides_interpreter: bool,
    /// The number of the plan's first sample.
    pub first: u64,
}

/// Samples that follow each other in time.
pub struct Samples<'a> {
    shared: &'a Shared<'a>,
    resolver: &'a mut Resolver,
    indexes: Range<usize>,
}

impl<'a> Samples<'a> {
    pub(super) fn new(shared: &'a Shared<'a>, resolver: &'a mut Resolver, part: usize) -> Self {
        Self { shared, resolver, indexes: shared.plan.part(part) }
    }

    /// How many there are at most.
    pub fn most(&self) -> usize {
        self.indexes.len()
    }

    #[inline]
    pub fn for_each(self, mut each: impl FnMut(&Sample<'_>)) {
        let leaves = self.resolver.known_leaves(self.shared, self.indexes.clone());
        for (index, leaf) in self.indexes.zip(leaves) {
            match self.resolver.resolve(self.shared, index, leaf) {
                Ok(sample) => {
                    self.resolver.counts.add(&sample, self.shared.recording.ids);
                    each(&Sample { stack: &self.resolver.stack, ..sample });
                }
                Err(Malformed) => {
                    self.resolver.counts.add_malformed(self.shared.plan.samples[index].offset);
                }
            }
        }
    }
}

impl Resolver {
    /// A sample's record misses the processor's cache, and then its address does. In short loops
    /// over many samples, the misses overlap.
    fn known_leaves(&self, shared: &Shared<'_>, indexes: Range<usize>) -> Vec<Option<LocationId>> {
        let (planned, events) = (&shared.plan.samples[indexes], shared.recording.events());
        let ip = |it: &Planned<'_>| {
            perfdata::Sample::ip_of(it.body, &events[usize::from(it.event)].attr)
        };
        let leaf = |(ip, it): (Option<u64>, &Planned<'_>)| {
            self.cache.get(shared.plan.spaces(it), it.mode, ip?, false)
        };
        Vec::from_iter(planned.iter().map(ip)).into_iter().zip(planned).map(leaf).collect()
    }

    /// Leaves the sample's stack in `self.stack`.
    #[inline(always)]
    fn resolve<'a>(
        &mut self,
        shared: &Shared<'a>,
        index: usize,
        leaf: Option<LocationId>,
    ) -> Result<Sample<'a>, Malformed> {
        let Shared { recording, modules, plan, wants_callers, hides_interpreter, first } = shared;
        let planned = &plan.samples[index];
        let (event, special) =
            (&recording.events()[usize::from(planned.event)], plan.special(planned));
        let deferred = special.and_then(|special| special.deferred.as_ref());
        let mut raw =
            perfdata::Sample::parse(deferred.map_or(planned.body, |it| &it.record), &event.attr)?;
        let (mut mode, kind) = (planned.mode, Kind::of(event));
        if kind.is_some() {
            wait_layout::unpack(event, &mut raw, &mut mode);
        }

        let (spaces, thread, time) = (plan.spaces(planned), planned.thread, raw.time);
        let mut locator =
            Locator { recording, modules, spaces, thread, time, cache: &mut self.cache };
        let leaf = leaf.filter(|_| kind.is_none());
        let mut leaf = leaf.unwrap_or_else(|| locator.locate(mode, raw.ip, false));
        let mut gap = None;
        self.stack.clear();
        let is_hidden = *hides_interpreter && self.interpreter.has(recording, leaf);
        if *wants_callers || kind.is_some() || is_hidden {
            let mut builder =
                StackBuilder { locator, out: &mut self.stack, unwound: &mut self.unwound };
            gap = builder.add_callers(&raw, mode, &event.attr, kind);
            if let Some(frames) = deferred.and_then(|it| it.user_frames.as_ref()) {
                gap = builder.add_chain(Words::new(frames), misc::USER, &Attr::default());
            }
        }
        if *hides_interpreter && self.interpreter.hide(recording, &mut self.stack) && is_hidden {
            (leaf, raw.ip) = (self.stack[0].location, self.stack[0].address);
        }
        if !wants_callers && kind.is_none() {
            self.stack.clear();
            gap = None;
        }
        if let Some(kind) = kind {
            // Its callers are unwound where frame pointers lead nowhere.
            gap = gap.filter(|&gap| gap.cause != GapCause::NoFramePointers);
            self.stack.drain(..self.roles.frames_to_hide(recording, kind, &self.stack));
            if let Some(first) = self.stack.first() {
                (leaf, raw.ip) = (first.location, first.address);
            }
            if !wants_callers {
                self.stack.clear();
            }
        }

        if gap.is_some_and(|gap| gap.cause != GapCause::NoFramePointers) && !self.stack.is_empty() {
            let location = recording.ids.intern(&modules.incomplete, 0, false);
            self.stack.push(StackEntry { address: 0, location, unwound: false });
        }

        let perfdata::Sample { cpu, cgroup, ip, weight, addr, .. } = raw;
        Ok(Sample {
            number: first + index as u64,
            event: special.map_or(planned.event.into(), |special| special.event),
            period: special.map_or(raw.period, |special| special.period),
            wait: special.and_then(|special| special.wait),
            time,
            thread,
            cpu,
            cgroup,
            ip,
            leaf,
            stack: &[],
            gap,
            weight,
            addr,
            raw: raw.raw,
        })
    }
}

/// Resolved samples on their way to another thread.
pub(super) struct Resolved {
    /// Each with where its stack and its payload end.
    samples: Vec<(Sample<'static>, usize, usize)>,
    entries: Vec<StackEntry>,
    payloads: Vec<u8>,
}

impl Resolved {
    pub fn of(samples: Samples<'_>) -> Self {
        let (mut entries, mut payloads) = (Vec::new(), Vec::new());
        let mut resolved = Vec::with_capacity(samples.most());
        samples.for_each(|sample| {
            entries.extend_from_slice(sample.stack);
            payloads.extend_from_slice(sample.raw);
            resolved.push((
                Sample { stack: &[], raw: &[], ..*sample },
                entries.len(),
                payloads.len(),
            ));
        });
        Self { samples: resolved, entries, payloads }
    }

    #[inline]
    pub fn for_each(&self, mut each: impl FnMut(&Sample<'_>)) {
        let (mut entries, mut payloads) = (0..0, 0..0);
        for &(ref sample, entries_end, payloads_end) in &self.samples {
            (entries, payloads) = (entries.end..entries_end, payloads.end..payloads_end);
            let (stack, raw) = (&self.entries[entries.clone()], &self.payloads[payloads.clone()]);
            each(&Sample { stack, raw, ..*sample });
        }
    }
}
