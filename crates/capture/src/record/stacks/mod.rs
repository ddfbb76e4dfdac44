//! The stage that turns a sample's registers and copied stack into an ordinary call chain.

mod copier;
mod hooks;
mod pieces;
mod probe;
mod processes;

crate::sys::include_skeleton!(skeleton, "stacks");

use std::time::{Duration, Instant};

pub use copier::Copier;
use perfdata::attr::field;
use perfdata::call_chain::StackEnd;
use perfdata::extension::{Notice, NoticeCode};
use perfdata::record::{kind, misc};
use perfdata::sample::context;
use perfdata::{Attr, Event, RawRecord, Record, RecordBuf, Sample, Words};
use pieces::IP_AND_SP;
use processes::Processes;
use unwind::{Architecture, End, Frame, Piece, Registers, Thread};

use super::binaries::{Images, sigbus};
use crate::interpreter::Interpreters;
use crate::source::UserStack;
use crate::source::user_stack::StackCopy;
use crate::sys::Cause;

const HOST: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Arm64 } else { Architecture::X86_64 };
const ABI_64: u64 = 2;
const MOST_FRAMES: usize = 4096;
/// What is left of a record's 64 KiB for the user part of its chain, beside a tracepoint's data.
const MOST_WORDS: usize = 6500;
const SWEEP_EVERY: Duration = Duration::from_millis(500);

/// What the stage borrows from the others.
pub struct Means<'a> {
    pub copier: Option<&'a mut Copier>,
    pub images: &'a Images,
    pub interpreters: Option<&'a mut Interpreters>,
}

/// A sample's user side, from the kernel or from a source.
struct UserSide<'a> {
    abi: u64,
    registers: Registers,
    copy: StackCopy<'a>,
}

pub struct Stacks {
    /// As they are opened, with the attributes that they have in the recording.
    events: Vec<(Event, Attr)>,
    processes: Processes,
    round: u64,
    swept: Instant,
    frame_pointers: Vec<u64>,
    frames: Vec<Frame>,
    chain: Vec<u8>,
    /// Samples whose stacks are incomplete because their copies found no room.
    pub skipped: u64,
    /// Samples that were left out, since others stand for them, and that are yet to be told of.
    pub thinned: u64,
    /// Told when the first copy of a fixed size is too short.
    why_fixed: Option<Cause>,
    too_short: Option<u32>,
}

impl Stacks {
    pub fn new(opened: &[Event], recorded: &[Event], why_fixed: Cause) -> Self {
        Self {
            events: opened.iter().cloned().zip(recorded.iter().map(|event| event.attr)).collect(),
            processes: Processes::default(),
            round: 1,
            swept: Instant::now(),
            frame_pointers: Vec::new(),
            frames: Vec::new(),
            chain: Vec::new(),
            skipped: 0,
            thinned: 0,
            why_fixed: Some(why_fixed),
            too_short: None,
        }
    }

    /// Takes a record that changes what a process has mapped, and ignores others.
    pub fn follow(&mut self, raw: RawRecord<'_>, images: &Images) {
        if let Ok(record) = Record::parse(raw) {
            self.processes.apply(&record, images);
        }
    }

    /// Takes every record in order of time, and writes it. A source's sample comes with `given`.
    pub fn pass(
        &mut self,
        raw: RawRecord<'_>,
        given: Option<&UserStack>,
        means: &mut Means<'_>,
        out: &mut RecordBuf,
    ) {
        if raw.kind != kind::SAMPLE {
            self.follow(raw, means.images);
            return out.raw(raw);
        }
        let id = raw.body.first_chunk().map(|id| u64::from_le_bytes(*id));
        let has_id = |(event, _): &(Event, Attr)| event.ids.first() == id.as_ref();
        let Some(index) = self.events.iter().position(has_id) else { return };
        let (opened, recorded) = (self.events[index].0.attr, self.events[index].1);
        let Ok(sample) = Sample::parse(raw.body, &opened) else { return };
        let user = match given {
            Some(stack) => UserSide {
                abi: stack.abi,
                registers: Registers::new(HOST, stack.mask, stack.registers.iter().copied()),
                copy: stack.copy(),
            },
            None => sampled_side(&sample, (index, &opened), means.copier.as_deref_mut()),
        };
        if user.copy.weight == Some(0) {
            return self.thinned += 1;
        }
        let period = sample.period.saturating_mul(user.copy.weight.unwrap_or(1));
        let interpreters = means.interpreters.as_deref_mut();
        let callchain =
            match self.complete(&sample, raw.misc, &user, interpreters.map(|it| (it, &mut *out))) {
                true => Words::new(&self.chain),
                false => sample.callchain,
            };
        let is_cut =
            matches!(StackEnd::of(callchain), Some(StackEnd::CopyTooShort | StackEnd::SignalStack));
        if is_cut && opened.samples(field::STACK_USER) {
            self.too_short = Some(opened.sample_stack_user);
        }
        out.sample(&recorded, raw.misc, &Sample { callchain, period, ..sample });
    }

    /// Makes `self.chain`. Returns `false` if the sample has no user side to complete.
    fn complete(
        &mut self,
        sample: &Sample<'_>,
        flags: u16,
        user: &UserSide<'_>,
        interpreters: Option<(&mut Interpreters, &mut RecordBuf)>,
    ) -> bool {
        let words = sample.callchain;
        let kernel_words = words.iter().take_while(|&word| word != context::USER).count();
        if kernel_words == words.len() && (user.abi == 0 || user.copy.memory.is_empty()) {
            return false;
        }
        self.frame_pointers.clear();
        self.frame_pointers.extend(words.iter().skip(kernel_words + 1));
        self.chain.clear();
        self.chain.extend_from_slice(&words.as_bytes()[..kernel_words * 8]);
        let in_kernel = flags & misc::MODE_MASK == misc::KERNEL;
        let Some(mut end) = self.unwind(sample.pid, in_kernel, user) else { return true };

        let native = self.frames.iter().map(|frame| (frame.address, frame.stack_pointer));
        let (steps, native) =
            ((sample.pid, user.copy.interpreted), (native, end == StackEnd::Whole));
        if let Some(merged) = interpreters.and_then(|(it, out)| it.merge(steps, native, out)) {
            self.frames.clear();
            let frame = |address| Frame { address, stack_pointer: None };
            self.frames.extend(merged.addresses.into_iter().map(frame));
            end = merged.cut.unwrap_or(end);
        }
        if self.frames.len() > MOST_WORDS {
            self.frames.truncate(MOST_WORDS);
            end = StackEnd::TooDeep;
        }
        self.skipped += u64::from(end == StackEnd::Skipped);
        let addresses = self.frames.iter().map(|frame| frame.address);
        for word in [context::USER].into_iter().chain(addresses).chain(end.marks()) {
            self.chain.extend_from_slice(&word.to_le_bytes());
        }
        true
    }

    /// Makes `self.frames`. `None` within `exec`, when the registers belong to no program.
    fn unwind(&mut self, pid: u32, in_kernel: bool, user: &UserSide<'_>) -> Option<StackEnd> {
        self.frames.clear();
        if user.copy.is_between_programs {
            return None;
        }
        if user.abi == 0 {
            // A counter's interrupt came while the kernel was saving or restoring the registers.
            return Some(StackEnd::NoStack);
        }
        let process = self.processes.get_mut(pid);
        let Some(process) = process.filter(|_| user.abi == ABI_64) else {
            let unproven = |&address| Frame { address, stack_pointer: None };
            self.frames.extend(self.frame_pointers.iter().map(unproven));
            return Some(if user.abi == ABI_64 {
                StackEnd::MissingBinary
            } else {
                StackEnd::NoTable
            });
        };
        if process.is_starting {
            let is_mapped = self.frame_pointers.first().is_some_and(|&ip| process.has_code_at(ip));
            process.is_starting = in_kernel && !is_mapped;
        }
        if process.is_starting {
            return None;
        }
        let unwind_from = |ip: Option<u64>, frames: &mut Vec<Frame>| {
            let mut thread = Thread {
                registers: user.registers,
                stack: &user.copy.memory,
                frame_pointer_chain: &self.frame_pointers,
            };
            ip.into_iter().for_each(|ip| thread.registers.set_ip(ip));
            let code_at = |address, is_return| process.code_at(address, is_return, self.round);
            unwind::unwind(&thread, MOST_FRAMES, code_at, frames)
        };
        let (end, was_cut_short) = sigbus::guarded(|| {
            let end = unwind_from(user.copy.probed_address, &mut self.frames);
            // In the trap of a probe, x86 is one byte into an instruction that has yet to run.
            let may_be_trapped = HOST == Architecture::X86_64 && in_kernel;
            let trapped = user
                .registers
                .ip()
                .filter(|_| may_be_trapped && matches!(end, End::BadFrame | End::NoTable));
            let mut frames = Vec::new();
            if trapped
                .is_none_or(|ip| unwind_from(Some(ip.wrapping_sub(1)), &mut frames) != End::Whole)
            {
                return end;
            }
            self.frames = frames;
            End::Whole
        });
        if was_cut_short {
            // The next look at each file finds which one it was.
            self.round += 1;
            self.frames.truncate(1);
            return Some(StackEnd::MissingBinary);
        }
        Some(stack_end(end, user.copy.is_complete))
    }

    pub fn end_round(&mut self, images: &mut Images) -> Option<Notice> {
        self.round += 1;
        if self.swept.elapsed() >= SWEEP_EVERY {
            self.swept = Instant::now();
            self.processes.sweep();
            images.sweep();
        }
        let (size, cause) = (self.too_short? >> 10, self.why_fixed.take()?);
        let text =
            format!("some stacks do not fit the {size} KiB that are copied without BPF: {cause}");
        Some(Notice::note(NoticeCode::StackCopyShort, text))
    }
}

fn sampled_side<'a>(
    sample: &Sample<'a>,
    (event, attr): (usize, &Attr),
    copier: Option<&'a mut Copier>,
) -> UserSide<'a> {
    let registers = Registers::new(HOST, attr.sample_regs_user, sample.user_regs.iter());
    let [ip, sp] = IP_AND_SP.map(|number| sample.user_register(attr, number));
    let copy = match ip.zip(sp) {
        Some((_, start)) if attr.samples(field::STACK_USER) => {
            let memory = Some(Piece { start, bytes: sample.user_stack });
            let memory = memory.filter(|piece| !piece.bytes.is_empty()).into_iter().collect();
            Some(StackCopy { memory, is_complete: true, ..StackCopy::default() })
        }
        Some(registers) => copier.and_then(|copier| copier.claim(event, sample, registers)),
        None => None,
    };
    UserSide { abi: sample.regs_abi, registers, copy: copy.unwrap_or_default() }
}

fn stack_end(end: End, has_whole_copy: bool) -> StackEnd {
    match end {
        End::Whole => StackEnd::Whole,
        _ if !has_whole_copy => StackEnd::Skipped,
        End::CopyTooShort { .. } => StackEnd::CopyTooShort,
        End::SignalStack { .. } => StackEnd::SignalStack,
        End::StackSwitch => StackEnd::StackSwitch,
        End::NoTable => StackEnd::NoTable,
        End::MissingBinary => StackEnd::MissingBinary,
        End::BadFrame => StackEnd::BadFrame,
        End::InException => StackEnd::InException,
        End::TooDeep => StackEnd::TooDeep,
        End::NoStack => StackEnd::NoStack,
    }
}
