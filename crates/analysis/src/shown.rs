//! What a view shows, which decides the notices that it tells. JSON has all of them.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::function::Function;
use crate::selection::View;
use crate::table::{Key, Query, Table};
use crate::{
    CodeKind, LocationId, Notice, NoticeCode, NoticeSubject, Profile, Recording, Row, Selected,
    Selection, programs, slot,
};

/// Functions without a name are worth a note from this share of an event on.
const LEAST_STRIPPED: f64 = 0.02;

#[derive(Default)]
pub struct Shown {
    /// The names of the binaries whose functions it names.
    binaries: FxHashSet<Arc<str>>,
    programs: FxHashSet<Arc<str>>,
    processes: FxHashSet<u32>,
    has_kernel: bool,
    /// It has kernel code that has no name, which may be a BPF program's.
    has_unknown_kernel: bool,
    /// It lists BPF programs, sampled or not.
    lists_programs: bool,
    has_callers: bool,
    has_waits: bool,
    has_spans: bool,
    /// Its figures for short waits come from samples, and are what it is about.
    has_short_waits: bool,
    /// Hardly any of its stacks has a function without a name.
    is_named: bool,
    /// By location: whether its function is stripped, once it is added.
    seen: Vec<Option<bool>>,
}

impl Shown {
    /// For a view of every sample so far.
    pub fn everything(recording: &Recording) -> Self {
        let mut shown =
            Self { has_callers: true, has_waits: true, has_spans: true, ..Self::default() };
        recording.ids.locations().for_each(|(at, _)| shown.add(recording, at));
        shown.processes.extend(recording.ids.threads().map(|thread| thread.pid));
        shown
    }

    /// For a view of whole stacks.
    pub fn of_stacks(&Selected { recording, profile, selection, .. }: &Selected) -> Self {
        let mut shown = Self { has_callers: true, ..Self::default() };
        _ = shown.add_rows(recording, profile, [selection], true);
        shown
    }

    /// For a view of the whole stacks of every event.
    pub fn of_profile(recording: &Recording, profile: &Profile) -> Self {
        let mut shown = Self { has_callers: true, has_spans: true, ..Self::default() };
        let events = Selection::for_each_part(recording, profile);
        _ = shown.add_rows(recording, profile, &events, true);
        shown.has_short_waits = false;
        shown
    }

    /// For the listings of these functions and programs.
    pub fn of_listings<'a>(
        recording: &Recording,
        subjects: impl IntoIterator<Item = &'a Function>,
    ) -> Self {
        let mut shown = Self::default();
        for Function { kind, owner, .. } in subjects {
            let is_bpf = *kind == CodeKind::Bpf;
            if is_bpf { &mut shown.programs } else { &mut shown.binaries }.insert(owner.clone());
            // What a BPF line calls is in the kernel's part of a stack, which is always whole.
            shown.has_callers |= !is_bpf;
            shown.has_kernel |= !kind.is_user();
        }
        if shown.has_callers {
            shown.processes.extend(recording.ids.threads().map(|thread| thread.pid));
        }
        shown
    }

    pub fn of_tables(
        recording: &Recording,
        profile: &Profile,
        query: &Query,
        all: &[Table],
    ) -> Self {
        let has = |keys: &[Key]| keys.iter().any(|key| query.keys.contains(key));
        let mut shown = Self {
            lists_programs: query.keys.iter().any(|key| key.is_of_program()),
            has_callers: query.children || query.graph.is_some() || has(&[Key::Parent, Key::Site]),
            ..Self::default()
        };
        let reads_stacks = query.graph.is_some() || has(&[Key::Site, Key::Reason, Key::Parent]);
        let names_frames = query.keys.iter().any(|key| key.is_of_frame());
        let rows =
            shown.add_rows(recording, profile, all.iter().map(|it| &it.selection), reads_stacks);
        if names_frames {
            let examples = all.iter().flat_map(|it| &it.entries).filter_map(|entry| entry.example);
            examples.for_each(|example| shown.add(recording, example.location));
        }
        if has(&[Key::WakerStack]) {
            for waker in rows.filter_map(|row| profile.waits.cause(row.wait)) {
                shown.processes.insert(recording.thread(waker.thread).pid);
                profile.stack(waker.stack).iter().for_each(|&at| shown.add(recording, at));
            }
        }
        // Some tables are summed without rows.
        if profile.rows.is_empty() {
            let threads = recording.ids.threads().filter(|it| profile.filter.has_thread(it));
            shown.processes.extend(threads.map(|thread| thread.pid));
        }
        shown.has_kernel |= shown.lists_programs || has(&[Key::Context, Key::Waker]);
        shown
    }

    /// Adds the rows of the selections, and returns them.
    fn add_rows<'a, 'b, All: IntoIterator<Item = &'b Selection>>(
        &mut self,
        recording: &Recording,
        profile: &'a Profile,
        selections: All,
        with_stacks: bool,
    ) -> impl Iterator<Item = &'a Row> + use<'a, 'b, All> {
        let mut events = vec![false; recording.events().len()];
        for selection in selections {
            selection.events.iter().for_each(|&event| events[event] = true);
            self.has_waits |= selection.view.is_some() || selection.has_waits(recording);
            self.has_short_waits |= selection.has_waits(recording)
                && profile.charged_spans == 0
                && matches!(selection.view, Some(View::OffCpu) | None);
        }
        self.has_spans |= profile.charged_spans > 0;
        let rows = profile.rows.iter().filter(move |row| events[usize::from(row.event)]);
        let (mut threads, mut stacks) = (Vec::<bool>::new(), Vec::<Option<bool>>::new());
        let mut totals = vec![(0.0, 0.0); recording.events().len()];
        for row in rows.clone() {
            if !std::mem::replace(slot(&mut threads, row.thread.index()), true) {
                self.processes.insert(recording.thread(row.thread).pid);
            }
            if !with_stacks {
                continue;
            }
            let is_stripped = *slot(&mut stacks, row.stack.index()).get_or_insert_with(|| {
                let stack = profile.stack(row.stack);
                stack.iter().for_each(|&at| self.add(recording, at));
                stack.iter().any(|at| self.seen[at.index()] == Some(true))
            });
            let (stripped, all) = &mut totals[usize::from(row.event)];
            *all += row.period as f64;
            *stripped += if is_stripped { row.period as f64 } else { 0.0 };
        }
        self.is_named =
            with_stacks && totals.iter().all(|(stripped, all)| *stripped <= LEAST_STRIPPED * all);
        rows
    }

    #[inline]
    fn add(&mut self, recording: &Recording, at: LocationId) {
        if slot(&mut self.seen, at.index()).is_some() {
            return;
        }
        self.seen[at.index()] = Some(recording.is_stripped(at));
        let module = &recording.location(at).module;
        if module.kind == CodeKind::Bpf {
            self.programs.insert(programs::name_at(recording, at));
        } else if !self.binaries.contains(&module.name) {
            // The name of a JIT's code, or of a deleted file, is not that of its path.
            self.binaries
                .extend(module.path.rsplit('/').next().filter(|it| !it.is_empty()).map(Arc::from));
            self.binaries.insert(module.name.clone());
        }
        if module.kind == CodeKind::Kernel {
            self.has_kernel = true;
            let is_unknown =
                || recording.symbol(at).is_none_or(|it| it.name.contains("bpf_prog_run"));
            self.has_unknown_kernel = self.has_unknown_kernel || is_unknown();
        }
    }

    /// Those of the notices that bear on it.
    pub fn among(&self, recording: &Recording, notices: &[Notice]) -> Vec<Notice> {
        notices.iter().filter(|notice| self.bears(recording, notice)).cloned().collect()
    }

    /// Those of the recording's notices that bear on it.
    pub fn notices(&self, recording: &Recording) -> Vec<Notice> {
        self.among(recording, &crate::notices(recording))
    }

    fn bears(&self, recording: &Recording, notice: &Notice) -> bool {
        use NoticeCode::*;
        let has_bpf = self.lists_programs || !self.programs.is_empty();
        let has_topic = match notice.code {
            _ if is_for_header(notice) || notice.is_only_for_json() => false,
            // A few stacks that end in `[incomplete]` say so themselves.
            StacksTruncated | StackCopyShort | UnwindStopped | DeferredMissing
            | NoFramePointers => self.has_callers && notice.warning,
            KernelSymbolsHidden | MissingKernelSymbols | ModuleReplaced => return self.has_kernel,
            BpfMissed | BpfLimited | BpfHidden | BpfUnwatched | BpfRefused | BpfRecordsLost
            | BpfCpuUnwatched | BpfInterpreted | BpfHardened => has_bpf || self.has_unknown_kernel,
            BpfLinesDropped | BpfStatsUnavailable | BpfHelpersUncounted | BpfPerfRecording => {
                has_bpf
            }
            BpfDispatchShared => self.lists_programs,
            // Its time lands on what runs next, which counts where the machine or its loader is shown.
            BpfInterruptsOff => {
                return self.has_subject(&notice.subject) || self.has_loader(recording);
            }
            OffCpuLost
            | OffCpuWakersLost
            | OffCpuTotalsLost
            | OffCpuThreadsMissed
            | OffCpuStacksUnreadable
            | OffCpuWindow
            | TimelineLost
            | PerfSummedWaits => self.has_waits,
            SpansUnfinished => self.has_spans,
            StrippedBinary => !self.is_named,
            ShortWaitsSampled => self.has_short_waits,
            // These say why something is missing from the view.
            BpfObjectDiffers | BpfObjectUnused | DebuginfodFailed => return true,
            _ => true,
        };
        has_topic && self.has_subject(&notice.subject)
    }

    fn has_subject(&self, subject: &NoticeSubject) -> bool {
        match subject {
            NoticeSubject::Recording => true,
            NoticeSubject::Binaries(paths) => paths.iter().any(|path| {
                let name = path.rsplit('/').next().unwrap_or(path);
                // Views call `overlay.ko` `[overlay]`.
                self.has_kernel && name.contains(".ko")
                    || self
                        .binaries
                        .iter()
                        .any(|it| it.starts_with(name) || name.starts_with(&**it))
            }),
            NoticeSubject::Programs(names) => {
                self.lists_programs || names.iter().any(|name| self.programs.contains(&**name))
            }
            NoticeSubject::Processes(pids) => {
                !self.binaries.is_empty() && pids.iter().any(|pid| self.processes.contains(pid))
            }
        }
    }

    /// Whether it has the idle task, or a process that loaded a program.
    fn has_loader(&self, recording: &Recording) -> bool {
        let programs = &recording.about.programs;
        let loaders = programs.lives.keys().filter_map(|&id| programs.loader(id));
        let mut pids = loaders.map(|loader| loader.pid).filter(|&pid| pid != 0).chain([0]);
        pids.any(|pid| self.processes.contains(&pid))
    }
}

/// Whether the recorder said it, and there is nothing to do about it when reading.
pub fn is_for_header(notice: &Notice) -> bool {
    use NoticeCode::{CacheFailed, CpuClock, Overwritten, Privilege, RateLowered};
    !notice.warning
        && matches!(notice.code, CpuClock | Privilege | RateLowered | Overwritten | CacheFailed)
}
