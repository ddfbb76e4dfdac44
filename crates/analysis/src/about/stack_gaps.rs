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
const MOST_NAMED: usize = 3;

#[derive(Debug, Default, Clone)]
pub struct StackGaps {
    /// The period of all samples, by event.
    totals: Vec<u64>,
    /// By event, cause, and the address of the binary's name.
    groups: FxHashMap<(usize, GapCause, usize), Group>,
}

#[derive(Debug, Clone)]
struct Group {
    binary: Arc<str>,
    is_file: bool,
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
            let (binary, is_file) = (module.name.clone(), !module.is_jit());
            Group { binary, is_file, stacks: 0, period: 0, larger_copy: (0, 0) }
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
            *binaries.entry((&*group.binary, group.is_file)).or_default() += group.stacks;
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

        let is_in_file = binaries.first()?.0.1;
        let larger_copy = (larger_copy.0 * 2 > count).then_some(larger_copy.1);
        let (code, what, advice) = explain(cause, is_in_file, larger_copy);
        let text =
            format!("{count} stacks ({percent:.1}%) {what}{}{advice}", places(cause, &binaries));
        let is_usual = matches!(
            cause,
            GapCause::NoFramePointers
                | GapCause::Recorder(StackEnd::NoStack | StackEnd::StackSwitch)
                | GapCause::Reader(StackEnd::NoStack | StackEnd::StackSwitch)
        );
        match if is_usual {
            count > USUAL.0 && percent > USUAL.1
        } else {
            percent >= WARNING_PERCENT
        } {
            true => Some(Notice::warning(code, text)),
            false => (cause != GapCause::NoFramePointers).then(|| Notice::note(code, text)),
        }
    }
}

/// Where most of them end, unless that has nothing to do with why.
fn places(cause: GapCause, binaries: &[((&str, bool), u64)]) -> String {
    use StackEnd::{NoStack, Skipped};
    let named: Vec<_> =
        binaries.iter().map(|((name, _), _)| *name).filter(|it| *it != UNKNOWN).collect();
    let (first, rest) = named.split_at(named.len().min(MOST_NAMED));
    match (cause, rest.len()) {
        (
            GapCause::DeferredMissing
            | GapCause::Recorder(NoStack | Skipped)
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
    is_in_file: bool,
    larger_copy: Option<u16>,
) -> (NoticeCode, &'static str, String) {
    use NoticeCode::{StackCopyShort, StacksTruncated, UnwindStopped};
    const UNWIND: &str = "; `perfbee record -g` unwinds such stacks";
    const COPY_ALL: &str = "; `perfbee record -g` copies the whole stack, when run as root";
    let (end, by_reader) = match cause {
        GapCause::NoFramePointers => {
            let what = "end at their first user frame, so callers count for too little, for lack of frame pointers";
            return (
                NoticeCode::NoFramePointers,
                what,
                if is_in_file { UNWIND } else { JIT_FRAME_POINTERS }.into(),
            );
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
        StackEnd::StackSwitch => {
            (UnwindStopped, "end where the code moved to another stack, as Go's runtime does", "")
        }
        StackEnd::NoTable => (
            UnwindStopped,
            "lack their outer callers: code has neither an unwind table nor a frame pointer",
            if is_in_file {
                "; build it with -fasynchronous-unwind-tables"
            } else {
                JIT_FRAME_POINTERS
            },
        ),
        StackEnd::MissingBinary if by_reader => (
            UnwindStopped,
            "lack their outer callers: the recorded binary is not at hand",
            "; put it under --symfs DIR, or copy ~/.debug from the machine that recorded",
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

const JIT_FRAME_POINTERS: &str =
    "; make its runtime keep frame pointers (java -XX:+PreserveFramePointer)";
