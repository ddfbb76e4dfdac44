//! Counts the stacks that are not whole, and says why, where, and what would help.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use perfdata::call_chain::StackEnd;
use perfdata::extension::{Notice, NoticeCode};
use rustc_hash::FxHashMap;

use crate::location::slot;
use crate::{GapCause, Ids, Sample, UNKNOWN};

/// A cause that nearly every recording has gives a warning only beyond so many stacks and percent.
const USUAL: (u64, f64) = (20, 5.0);
const WARNING_PERCENT: f64 = 1.0;
/// Fewer stacks than this give a warning only from so many percent.
const FEW: (u64, f64) = (3, 25.0);
const MOST_NAMED: usize = 3;

#[derive(Debug, Default, Clone)]
pub struct StackGaps {
    /// The period of all samples, by event.
    totals: Vec<u64>,
    /// By event, cause, and the address of the binary's name.
    groups: FxHashMap<(usize, GapCause, usize), Group>,
}

/// What stacks end in, as far as that changes the advice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Code {
    File,
    Jit,
    /// Of a process that has a JVM.
    Java,
}

#[derive(Debug, Clone)]
struct Group {
    binary: Arc<str>,
    code: Code,
    stacks: u64,
    period: u64,
    /// How many a larger copy would take further, and the largest size that any of them needs.
    larger_copy: (u64, u16),
}

impl Group {
    fn add(&mut self, stacks: u64, period: u64, larger_copy: (u64, u16)) {
        self.stacks += stacks;
        self.period = self.period.saturating_add(period);
        self.larger_copy =
            (self.larger_copy.0 + larger_copy.0, self.larger_copy.1.max(larger_copy.1));
    }
}

impl StackGaps {
    #[inline]
    pub(crate) fn add(&mut self, sample: &Sample<'_>, ids: &Ids) {
        let (total, period) = (slot(&mut self.totals, sample.event), sample.period.max(1));
        *total = total.saturating_add(period);
        let Some(gap) = sample.gap else { return };
        let module = &ids.location(gap.last).module;
        let new = || {
            let jit = if gap.has_jvm { Code::Java } else { Code::Jit };
            let (binary, code) =
                (module.name.clone(), if module.is_jit() { jit } else { Code::File });
            Group { binary, code, stacks: 0, period: 0, larger_copy: (0, 0) }
        };
        let key = (sample.event, gap.cause, module.name.as_ptr().addr());
        let larger_copy = gap.larger_copy.map_or((0, 0), |size| (1, size));
        self.groups.entry(key).or_insert_with(new).add(1, period, larger_copy);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (event, period) in other.totals.iter().enumerate() {
            let total = slot(&mut self.totals, event);
            *total = total.saturating_add(*period);
        }
        for (key, group) in &other.groups {
            let add = |known: &mut Group| known.add(group.stacks, group.period, group.larger_copy);
            self.groups.entry(*key).and_modify(add).or_insert_with(|| group.clone());
        }
    }

    pub(crate) fn notices(&self) -> Vec<Notice> {
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for (&(event, cause, _), group) in &self.groups {
            by_cause.entry(cause).or_default().push((event, group));
        }
        by_cause.into_iter().filter_map(|(cause, groups)| self.notice(cause, &groups)).collect()
    }

    fn notice(&self, cause: GapCause, groups: &[(usize, &Group)]) -> Option<Notice> {
        let (mut periods, mut binaries) = (BTreeMap::<_, u128>::new(), BTreeMap::<_, u64>::new());
        let (mut count, mut larger_copy) = (0, (0, 0));
        for (event, group) in groups {
            *periods.entry(*event).or_default() += u128::from(group.period);
            *binaries.entry((&*group.binary, group.code)).or_default() += group.stacks;
            count += group.stacks;
            larger_copy =
                (larger_copy.0 + group.larger_copy.0, larger_copy.1.max(group.larger_copy.1));
        }
        // Events have units of their own, and one's samples must not hide another's fault.
        let shares =
            periods.iter().map(|(event, it)| 100.0 * *it as f64 / self.totals[*event] as f64);
        let percent = shares.fold(0.0, f64::max).min(100.0);
        let mut binaries: Vec<_> = binaries.into_iter().collect();
        binaries.sort_by_key(|(_, stacks)| Reverse(*stacks));

        let last_code = binaries.first()?.0.1;
        let larger_copy = (larger_copy.0 * 2 > count).then_some(larger_copy.1);
        let (code, what, advice) = explain(cause, last_code, larger_copy);
        let text =
            format!("{count} stacks ({percent:.1}%) {what}{}{advice}", places(cause, &binaries));
        use StackEnd::{InException, NoStack, StackSwitch};
        let is_usual = matches!(
            cause,
            GapCause::NoFramePointers
                | GapCause::Recorder(NoStack | StackSwitch | InException)
                | GapCause::Reader(NoStack | StackSwitch | InException)
        );
        match if is_usual {
            count > USUAL.0 && percent > USUAL.1
        } else {
            percent >= WARNING_PERCENT && (count >= FEW.0 || percent >= FEW.1)
        } {
            true => Some(Notice::warning(code, text)),
            false => (cause != GapCause::NoFramePointers).then(|| Notice::note(code, text)),
        }
    }
}

/// Where most of them end, unless that has nothing to do with why.
fn places(cause: GapCause, binaries: &[((&str, Code), u64)]) -> String {
    use StackEnd::{InterpretedFrames, NoStack, Skipped};
    let named: Vec<_> =
        binaries.iter().map(|((name, _), _)| *name).filter(|it| *it != UNKNOWN).collect();
    let (first, rest) = named.split_at(named.len().min(MOST_NAMED));
    match (cause, rest.len()) {
        (
            GapCause::DeferredMissing
            | GapCause::Recorder(InterpretedFrames | NoStack | Skipped)
            | GapCause::Reader(NoStack),
            _,
        ) => String::new(),
        _ if first.is_empty() => String::new(),
        (_, 0) => format!(", in {}", first.join(", ")),
        (_, more) => format!(", in {} and {more} more", first.join(", ")),
    }
}

/// The code, what is wrong with the stacks, and the way out if there is one.
fn explain(
    cause: GapCause,
    last_code: Code,
    larger_copy: Option<u16>,
) -> (NoticeCode, &'static str, String) {
    use NoticeCode::{StackCopyShort, StacksTruncated, UnwindStopped};
    const UNWIND: &str = "; `perfbee record -g` unwinds such stacks";
    const COPY_ALL: &str = "; `perfbee record -g` copies the whole stack, when run as root";
    let for_code = |in_file| match last_code {
        Code::File => in_file,
        Code::Jit => "; if its runtime can keep frame pointers, make it do so",
        Code::Java => "; run java with -XX:+PreserveFramePointer",
    };
    let (end, by_reader) = match cause {
        GapCause::NoFramePointers => {
            let what = "end at their first user frame, so callers count for too little, for lack of frame pointers";
            return (NoticeCode::NoFramePointers, what, for_code(UNWIND).into());
        }
        GapCause::DepthLimit => {
            let what = "lack their outer callers: they reach the kernel's depth limit";
            return (
                StacksTruncated,
                what,
                format!("{UNWIND}, or raise the sysctl kernel.perf_event_max_stack"),
            );
        }
        GapCause::DeferredMissing => {
            let what = "lack their user frames, which the kernel deferred and never delivered";
            return (NoticeCode::DeferredMissing, what, String::new());
        }
        GapCause::Recorder(end) => (end, false),
        GapCause::Reader(end) => (end, true),
    };
    let of_reader = |advice| if by_reader { advice } else { "" };
    let (code, what, advice) = match end {
        StackEnd::CopyTooShort => (
            StackCopyShort,
            "lack their outer callers: they go on beyond the copied bytes",
            of_reader(COPY_ALL),
        ),
        StackEnd::SignalStack => (
            StackCopyShort,
            "lack what a signal interrupted: its handler ran on an alternate stack",
            of_reader(COPY_ALL),
        ),
        StackEnd::NoStack => (
            StackCopyShort,
            "lack their user callers: the stack could not be read, as during exec and exit or in a 32-bit process",
            "",
        ),
        StackEnd::Skipped => (
            StackCopyShort,
            "lack their outer callers: the recorder could not keep up",
            "; sample less often, or record with a larger -m",
        ),
        StackEnd::TooDeep => (
            StacksTruncated,
            "lack their outer callers: they have more frames than a sample holds",
            "",
        ),
        StackEnd::InterpretedFrames => (
            UnwindStopped,
            "lack their outer callers: the interpreter was just linking its frames, or they were swapped out",
            "",
        ),
        StackEnd::InException => {
            (UnwindStopped, "lack their outer callers: an exception was just landing", "")
        }
        StackEnd::StackSwitch => {
            (UnwindStopped, "end where the code moved to another stack, as Go's runtime does", "")
        }
        StackEnd::NoTable => (
            UnwindStopped,
            "lack their outer callers: code has neither an unwind table nor a frame pointer",
            for_code("; build it with -fasynchronous-unwind-tables"),
        ),
        StackEnd::MissingBinary if by_reader => (
            UnwindStopped,
            "lack their outer callers: the recorded binary is not at hand",
            "; put it under --symfs DIR, or run `perfbee archive` on the machine that recorded",
        ),
        StackEnd::MissingBinary => {
            (UnwindStopped, "lack their outer callers: the recorder could not open the binary", "")
        }
        StackEnd::BadFrame | StackEnd::Whole => {
            (UnwindStopped, "lack their outer callers: an unwind table leads to no code", "")
        }
    };
    let or_larger = larger_copy.map(|size| format!(", or record with --call-graph dwarf,{size}"));
    (code, what, format!("{advice}{}", or_larger.unwrap_or_default()))
}
