//! Turns the sample records of the stream into resolved samples.

use perfdata::attr::field;
use perfdata::record::misc;
use perfdata::sample::context;
use perfdata::{Attr, Header, Malformed, TimedRecord, Words};
use rustc_hash::FxHashMap;
use symbols::Unwound;

use super::kernel::Kernel;
use super::tasks::Tasks;
use super::user::{At, Binaries};
use super::{Sample, StackEntry};
use crate::{LocationId, Recording, UNKNOWN, waits};

/// The kernel's default limit on the frames of a call chain.
const DEFAULT_MAX_STACK: usize = 127;
/// The memory of all samples that wait for their user frames.
const MOST_DEFERRED_BYTES: usize = 128 << 20;

/// A sample whose user frames come in a later record.
struct Deferred {
    sample: Sample<'static>,
    stack: Vec<StackEntry>,
    raw: Vec<u8>,
    cookie: u64,
}

fn deferred_bytes(stack: &[StackEntry], raw: &[u8]) -> usize {
    size_of::<Deferred>() + size_of_val(stack) + raw.len()
}

#[derive(Default)]
pub(super) struct Resolver {
    pub kernel: Kernel,
    pub tasks: Tasks,
    pub binaries: Binaries,
    pub wants_callers: bool,
    stack: Vec<StackEntry>,
    unwound: Vec<u64>,
    deferred: FxHashMap<u32, Vec<Deferred>>,
    deferred_bytes: usize,
    /// The last value of each counter that samples read, by id and thread.
    counters: FxHashMap<(u64, u32), u64>,
}

impl Resolver {
    #[inline]
    pub fn sample(
        &mut self,
        record: &TimedRecord<'_>,
        header: &Header,
        recording: &mut Recording,
        deliver: &mut impl FnMut(&mut Recording, &Sample<'_>),
    ) -> Result<(), Malformed> {
        let event = header.events.get(record.event).ok_or(Malformed)?;
        let mut raw = perfdata::Sample::parse(record.raw.body, &event.attr)?;
        let mut mode = record.raw.misc & misc::MODE_MASK;
        waits::unpack(event, &mut raw, &mut mode);

        let thread = self.tasks.thread_id(raw.pid, raw.tid, recording);
        let process = self.tasks.process(raw.pid);
        if mode == misc::USER && process.before_exec.is_some() {
            process.before_exec = None;
        }
        let at = At { process, thread, time: raw.time };
        let mut walk =
            Walk { kernel: &mut self.kernel, binaries: &mut self.binaries, at, recording };
        let mut leaf = walk.locate(mode, raw.ip, false);
        self.stack.clear();
        let mut cookie = None;
        let wait = waits::Kind::of(event);
        let cut_short = walk.recording.losses.stack_copies_too_short;
        let without_callers = walk.recording.losses.stacks_without_callers;
        if self.wants_callers || wait.is_some() {
            cookie = walk.chain(raw.callchain, mode, &event.attr, &mut self.stack);
            if raw.regs_abi != 0 && event.attr.samples(field::STACK_USER) {
                walk.unwind(&raw, &event.attr, &mut self.unwound, &mut self.stack);
            } else if let Some((top, attr)) = waits::stack_top(&event.attr, &raw) {
                walk.mend(&top, &attr, &mut self.unwound, &mut self.stack);
            } else if raw.regs_abi != 0 {
                walk.add_caller_of_frameless(&raw, &event.attr, &mut self.stack);
            }
        }
        if wait == Some(waits::Kind::Waker) {
            // No time hangs on its callers, which are often just those of an interrupted task.
            recording.losses.stack_copies_too_short = cut_short;
        }
        if let Some(kind) = wait {
            // Its callers are unwound where frame pointers lead nowhere.
            recording.losses.stacks_without_callers = without_callers;
            self.stack.drain(..waits::frames_to_hide(recording, kind, &self.stack));
            if let Some(first) = self.stack.first() {
                (leaf, raw.ip) = (first.location, first.address);
            }
            if !self.wants_callers {
                self.stack.clear();
            }
        }
        recording.waits.note(event, thread, &raw);

        recording.losses.samples += 1;
        if raw.time != 0 && raw.time < waits::MADE_UP_TIME {
            let (first, last) = recording.sample_span.unwrap_or((raw.time, raw.time));
            recording.sample_span = Some((first.min(raw.time), last.max(raw.time)));
        }
        let perfdata::Sample { time, cpu, cgroup, period, ip, weight, addr, .. } = raw;
        let sample = Sample {
            event: record.event,
            time,
            thread,
            cpu,
            cgroup,
            period,
            ip,
            leaf,
            stack: &[],
            weight,
            addr,
            raw: &[],
        };
        if !event.attr.samples(field::READ) {
            self.hand_over(sample, &raw, cookie, recording, deliver);
            return Ok(());
        }
        // A sample that reads a group stands for one sample of each member that has counted since.
        let owner = if event.attr.has(perfdata::attr::flag::INHERIT) { raw.tid } else { 0 };
        for (id, value) in raw.counters(&event.attr) {
            let before = self.counters.insert((id, owner), value).unwrap_or(0);
            let member = if id == raw.id { Some(record.event) } else { header.event_with_id(id) };
            if let (Some(event), period @ 1..) =
                (member, value.checked_sub(before).unwrap_or(value))
            {
                self.hand_over(
                    Sample { event, period, ..sample },
                    &raw,
                    cookie,
                    recording,
                    deliver,
                );
            }
        }
        Ok(())
    }

    #[inline]
    fn hand_over(
        &mut self,
        sample: Sample<'static>,
        raw: &perfdata::Sample<'_>,
        cookie: Option<u64>,
        recording: &mut Recording,
        deliver: &mut impl FnMut(&mut Recording, &Sample<'_>),
    ) {
        recording.losses.periods = recording.losses.periods.saturating_add(sample.period);
        if let Some(cookie) = cookie {
            if self.deferred_bytes < MOST_DEFERRED_BYTES {
                self.deferred_bytes += deferred_bytes(&self.stack, raw.raw);
                self.deferred.entry(raw.tid).or_default().push(Deferred {
                    sample,
                    stack: self.stack.clone(),
                    raw: raw.raw.to_vec(),
                    cookie,
                });
                return;
            }
            recording.losses.deferred_missing += 1;
        }
        deliver(recording, &Sample { stack: &self.stack, raw: raw.raw, ..sample });
    }

    /// Delivers the samples of thread `tid` that were waiting for their user frames.
    pub fn complete_deferred(
        &mut self,
        tid: u32,
        user_frames: Option<(u64, Words<'_>)>,
        recording: &mut Recording,
        deliver: &mut impl FnMut(&mut Recording, &Sample<'_>),
    ) {
        for Deferred { sample, mut stack, raw, cookie } in
            self.deferred.remove(&tid).unwrap_or_default()
        {
            self.deferred_bytes -= deferred_bytes(&stack, &raw);
            match user_frames.filter(|frames| frames.0 == cookie) {
                Some((_, frames)) => {
                    let process = self.tasks.process(recording.thread(sample.thread).pid);
                    let at = At { process, thread: sample.thread, time: sample.time };
                    let mut walk = Walk {
                        kernel: &mut self.kernel,
                        binaries: &mut self.binaries,
                        at,
                        recording,
                    };
                    walk.chain(frames, misc::USER, &Attr::default(), &mut stack);
                }
                None => recording.losses.deferred_missing += 1,
            }
            deliver(recording, &Sample { stack: &stack, raw: &raw, ..sample });
        }
    }

    pub fn flush_deferred(
        &mut self,
        recording: &mut Recording,
        deliver: &mut impl FnMut(&mut Recording, &Sample<'_>),
    ) {
        let mut tids: Vec<u32> = self.deferred.keys().copied().collect();
        tids.sort_unstable();
        for tid in tids {
            self.complete_deferred(tid, None, recording, deliver);
        }
    }

    pub fn forget_history(&mut self) {
        self.kernel.forget_history();
        self.tasks.forget_history();
        self.deferred.clear();
        self.deferred_bytes = 0;
    }
}

/// Resolves the addresses of one sample.
struct Walk<'a> {
    kernel: &'a mut Kernel,
    binaries: &'a mut Binaries,
    at: At<'a>,
    recording: &'a mut Recording,
}

impl Walk<'_> {
    #[inline(always)]
    fn locate(&mut self, mode: u16, address: u64, is_return: bool) -> LocationId {
        match mode {
            misc::USER => self.binaries.locate(&mut self.at, address, is_return, self.recording),
            misc::KERNEL => self.kernel.locate(address, is_return, self.recording),
            _ => self.kernel.unknown(address, self.recording),
        }
    }

    /// Returns the cookie of the user frames, if they are deferred.
    #[inline]
    fn chain(
        &mut self,
        chain: Words<'_>,
        mut mode: u16,
        attr: &Attr,
        out: &mut Vec<StackEntry>,
    ) -> Option<u64> {
        let mut is_return = false;
        let mut first_user = (mode == misc::USER).then_some(out.len());
        let mut words = chain.iter();
        while let Some(address) = words.next() {
            if address < context::LOWEST {
                out.push(StackEntry {
                    address,
                    location: self.locate(mode, address, is_return),
                    unwound: false,
                });
                is_return = true;
                continue;
            }
            is_return = false;
            mode = match address {
                context::KERNEL => misc::KERNEL,
                context::USER => misc::USER,
                context::USER_DEFERRED => return words.next(),
                _ => misc::HYPERVISOR,
            };
            first_user = (mode == misc::USER).then_some(out.len());
        }
        let limit = if attr.sample_max_stack == 0 {
            DEFAULT_MAX_STACK
        } else {
            attr.sample_max_stack.into()
        };
        // A frame pointer that points to itself, as in a new thread, fills the chain with no code.
        let is_loop = || match out[..] {
            [.., before, last] => before.address == last.address && !self.is_code(&last),
            _ => false,
        };
        if out.len() == limit && !is_loop() {
            self.recording.losses.stacks_at_limit += 1;
        } else if first_user.is_some_and(|first| self.lacks_callers(&out[first..])) {
            self.recording.losses.stacks_without_callers += 1;
        }
        None
    }

    /// Code without frame pointers keeps anything in their register.
    #[inline]
    fn lacks_callers(&self, user_frames: &[StackEntry]) -> bool {
        // The first test is enough for most, and its memory is at hand.
        let is_code = |entry: &StackEntry, is_return| {
            self.at.process.mappings.resolved(entry.address, is_return).is_some()
                || self.is_code(entry)
        };
        match user_frames {
            [] => false,
            [_] => true,
            [leaf, caller, ..] => !is_code(caller, true) && is_code(leaf, false),
        }
    }

    fn is_code(&self, entry: &StackEntry) -> bool {
        *self.recording.location(entry.location).module.name != *UNKNOWN
    }

    fn unwind(
        &mut self,
        raw: &perfdata::Sample<'_>,
        attr: &Attr,
        addresses: &mut Vec<u64>,
        out: &mut Vec<StackEntry>,
    ) {
        if raw.callchain.iter().any(|word| word == context::USER) {
            return;
        }
        match self.unwind_addresses(raw, attr, addresses) {
            Unwound::Whole => {}
            Unwound::StackCopyTooShort => self.recording.losses.stack_copies_too_short += 1,
            Unwound::Stopped => self.recording.losses.stacks_not_unwound += 1,
        }
        self.add_unwound(addresses, out);
    }

    /// Unwinds the `top` of a wait's stack, to find the callers that frame pointers skip.
    fn mend(
        &mut self,
        top: &perfdata::Sample<'_>,
        attr: &Attr,
        addresses: &mut Vec<u64>,
        out: &mut Vec<StackEntry>,
    ) {
        let outcome = self.unwind_addresses(top, attr, addresses);
        let [leaf, ..] = addresses[..] else { return };
        let Some(first_user) = out.iter().position(|entry| entry.address == leaf) else { return };
        let chain = out.split_off(first_user);
        self.add_unwound(addresses, out);
        let rest = waits::rejoin(addresses, &chain);
        match outcome {
            Unwound::Whole => {}
            _ if rest.first().is_some_and(|next| self.is_code(next)) => out.extend_from_slice(rest),
            Unwound::StackCopyTooShort if chain.len() < 3 || rest.len() + 1 == chain.len() => {
                self.recording.losses.stack_copies_too_short += 1;
            }
            _ => {}
        }
    }

    fn add_caller_of_frameless(
        &mut self,
        raw: &perfdata::Sample<'_>,
        attr: &Attr,
        out: &mut Vec<StackEntry>,
    ) {
        let mut user = raw.callchain.iter().skip_while(|&word| word != context::USER).skip(1);
        let Some(ip) = user.next() else { return };
        let Some(first_caller) = out.len().checked_sub(user.count()) else { return };
        let find = |address| self.at.process.mappings.in_image(address);
        let caller = self.recording.symbolizer.caller_of_frameless(raw, attr, ip, &find);
        let is_new = |&caller: &u64| out.get(first_caller).is_none_or(|it| it.address != caller);
        if let Some(address) = caller.filter(is_new) {
            let location = self.locate(misc::USER, address, true);
            out.insert(first_caller, StackEntry { address, location, unwound: false });
        }
    }

    fn unwind_addresses(
        &mut self,
        raw: &perfdata::Sample<'_>,
        attr: &Attr,
        addresses: &mut Vec<u64>,
    ) -> Unwound {
        let find = |address| self.at.process.mappings.in_image(address);
        addresses.clear();
        self.recording.symbolizer.unwind(raw, attr, &find, addresses)
    }

    fn add_unwound(&mut self, addresses: &[u64], out: &mut Vec<StackEntry>) {
        for (index, &address) in addresses.iter().enumerate() {
            out.push(StackEntry {
                address,
                location: self.locate(misc::USER, address, index > 0),
                unwound: true,
            });
        }
    }
}
