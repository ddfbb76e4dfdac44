//! The kernel's work to reach tracing programs, and whose it is. Perf events and perfbee's own
//! programs take the same ways, so work that may be theirs is charged to no program.

mod path;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use path::{
    ANY_TRACEPOINT, Hooks, KPROBE, Path, Point, RAW_TRACEPOINT, SYSCALL, Stage, TRACEPOINT,
    TRAMPOLINE, UPROBE,
};
use perfdata::attr::kind;
use perfdata::extension::{BpfAttachment, BpfProgram, Notice, NoticeCode};
use rustc_hash::{FxHashMap, FxHashSet};

use super::blind_spots::is_perfbees;
use super::innermost;
use crate::{Profile, Recording, Row, ThreadId, Total};

/// How many places a row's name lists.
const MOST_NAMED: usize = 3;

/// The way to one hook, or to several that the stack does not tell apart.
#[derive(Debug, PartialEq, Eq)]
pub struct Dispatch {
    /// Such as `[dispatch] tracepoint:sys_enter_read`.
    pub name: Arc<str>,
    /// Empty if the recording has no attachment of this kind.
    pub attachments: BTreeSet<String>,
    pub programs: BTreeSet<u32>,
}

/// Something that makes the kernel take the way to a hook.
struct User {
    hook: Hooks,
    target: String,
    owner: Owner,
    /// False for a program without samples.
    is_active: bool,
}

enum Owner {
    Program(BpfAttachment),
    PerfbeesProgram,
    PerfEvent,
}

/// Who uses which hook, as far as the recording has been read.
struct Users {
    all: Vec<User>,
    location_count: usize,
    verdicts: FxHashMap<Path, Option<Arc<Dispatch>>>,
    /// Worked out when first needed.
    probed_threads: Option<FxHashSet<ThreadId>>,
    /// Some work was left out because it may be another user's.
    has_shared: bool,
}

/// The dispatch that a row is in. Ask only of a row that counts for no program.
pub fn dispatch(recording: &Recording, profile: &Profile, row: &Row) -> Option<Arc<Dispatch>> {
    recording.names.bpf.programs().next()?;
    let stack = profile.stack(row.stack);
    let path = Path::of(recording, stack).or_else(|| {
        let is_trap =
            path::may_end_a_trap(recording, stack) && is_probed(recording, profile, row.thread);
        is_trap.then_some(Path::UPROBE)
    })?;
    Users::with(recording, |users| {
        if let Some(verdict) = users.verdicts.get(&path) {
            return verdict.clone();
        }
        let verdict = users.judge(&path).map(Arc::new);
        users.verdicts.insert(path, verdict.clone());
        verdict
    })
}

/// Whether a thread has enough samples in the code of uprobes to explain those at the end of a trap.
fn is_probed(recording: &Recording, profile: &Profile, thread: ThreadId) -> bool {
    let find = || probed_threads(recording, profile);
    Users::with(recording, |users| users.probed_threads.get_or_insert_with(find).contains(&thread))
}

fn probed_threads(recording: &Recording, profile: &Profile) -> FxHashSet<ThreadId> {
    /// A single step in a virtual machine costs some tens of times as much as its handling.
    const MOST_PER_SAMPLE: u64 = 100;
    let mut samples = FxHashMap::<ThreadId, (u64, u64)>::default();
    for row in &profile.rows {
        let stack = profile.stack(row.stack);
        if path::may_end_a_trap(recording, stack) {
            samples.entry(row.thread).or_default().1 += row.samples;
        } else if Path::of(recording, stack).is_some_and(|path| path.hooks == UPROBE) {
            samples.entry(row.thread).or_default().0 += row.samples;
        }
    }
    samples.retain(|_, (sure, unsure)| *unsure <= sure.saturating_mul(MOST_PER_SAMPLE));
    samples.into_keys().collect()
}

/// The cost of each dispatch, the costliest first.
pub fn dispatch_costs(
    recording: &Recording,
    profile: &Profile,
    events: &[usize],
) -> Vec<(Arc<Dispatch>, Total)> {
    let mut costs = BTreeMap::<Arc<str>, (Arc<Dispatch>, Total)>::new();
    for row in profile.rows.iter().filter(|row| events.contains(&row.event.into())) {
        let stack = profile.stack(row.stack);
        if innermost(recording, stack).is_none()
            && let Some(found) = dispatch(recording, profile, row)
        {
            let entry = costs.entry(found.name.clone()).or_insert((found, Total::default()));
            entry.1.add(row.samples, row.period);
        }
    }
    let mut costs: Vec<_> = costs.into_values().collect();
    costs.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.period));
    costs
}

pub(super) fn notice(recording: &Recording) -> Option<Notice> {
    let text = "perf events or perfbee's own programs use the same kind of hook as a BPF program; \
                dispatch that may be theirs is not in the program's [dispatch] row";
    let has_shared = Users::known(recording).lock().as_ref()?.has_shared;
    has_shared.then(|| Notice::note(NoticeCode::BpfDispatchShared, text))
}

impl Users {
    fn with<T>(recording: &Recording, act: impl FnOnce(&mut Self) -> T) -> T {
        let known = Self::known(recording);
        let mut known = known.lock();
        known.take_if(|users| users.location_count != recording.ids.location_count());
        act(known.get_or_insert_with(|| Self::of(recording)))
    }

    fn known(recording: &Recording) -> Arc<Mutex<Option<Self>>> {
        recording.about.programs.derived(None, Mutex::default)
    }

    fn of(recording: &Recording) -> Self {
        let locations = recording.ids.locations().map(|(_, location)| location);
        let sampled: FxHashSet<u32> = locations.filter_map(|it| it.module.program()).collect();
        let mut all = Vec::new();
        for program in recording.names.bpf.programs() {
            all.extend(recording.about.programs.attachments(program.id).map(|attachment| User {
                hook: hook_of_program(program, attachment),
                target: attachment.target.clone(),
                owner: match is_perfbees(recording, program) {
                    true => Owner::PerfbeesProgram,
                    false => Owner::Program(attachment.clone()),
                },
                is_active: sampled.contains(&program.id),
            }));
        }
        let recorded = recording.events().iter().filter(|it| it.attr.kind == kind::TRACEPOINT);
        let events =
            recorded.map(|event| &event.name).chain(&recording.about.programs.trace_events);
        all.extend(events.map(|name| {
            let mut parts = name.split(':');
            let (hook, target) = (hook_of_event(parts.next().unwrap_or(name)), parts.next());
            let target = target.unwrap_or_default().to_owned();
            User { hook, target, owner: Owner::PerfEvent, is_active: true }
        }));
        let location_count = recording.ids.location_count();
        Self {
            all,
            location_count,
            verdicts: FxHashMap::default(),
            probed_threads: None,
            has_shared: false,
        }
    }

    fn judge(&mut self, path: &Path) -> Option<Dispatch> {
        let is_run = path.stage == Stage::Run;
        let mut users: Vec<&User> = (self.all.iter())
            .filter(|it| it.hook & path.hooks != 0)
            .filter(|it| !(is_run && matches!(it.owner, Owner::PerfEvent)))
            .collect();
        if path.stage == Stage::SlowPath {
            users.retain(|it| {
                it.hook == SYSCALL || ["sys_enter", "sys_exit"].contains(&&*it.target)
            });
            // One program is enough to send every call this way, on entry and on exit.
            users.retain(|it| it.attachment().is_some());
        }
        let is_at_point = |user: &User| match &path.point {
            Some(Point::Named(start) | Point::Template(start)) => user.target.starts_with(start),
            Some(Point::Caller(function)) => user.target == **function,
            None => false,
        };
        let is_placed = narrow(&mut users, is_at_point);
        if !is_placed
            && path.stage != Stage::SlowPath
            && matches!(path.point, Some(Point::Named(_)))
        {
            // Only a tracepoint of a class with another name can have run a program here.
            users.retain(|it| is_run && it.is_active);
        }
        narrow(&mut users, |user| user.is_active);

        let (programs, others): (Vec<&User>, Vec<&User>) =
            users.into_iter().partition(|user| user.attachment().is_some());
        // A tracepoint that has a program fires for it, whoever else listens.
        let rides_along = |other: &&User| {
            path.stage == Stage::Probe
                && other.hook & ANY_TRACEPOINT != 0
                && programs.iter().any(|it| (it.hook, &it.target) == (other.hook, &other.target))
        };
        if !others.iter().all(rides_along) {
            self.has_shared |= programs.iter().any(|it| it.is_active);
            return None;
        }
        let attachments = programs.iter().filter_map(|user| user.attachment());
        (is_run || !programs.is_empty()).then(|| Dispatch::new(path.hooks, attachments.collect()))
    }
}

/// Keeps the users that pass the test, unless none does. Returns whether any did.
fn narrow(users: &mut Vec<&User>, test: impl Fn(&User) -> bool) -> bool {
    let any = users.iter().any(|user| test(user));
    users.retain(|user| !any || test(user));
    any
}

impl User {
    fn attachment(&self) -> Option<&BpfAttachment> {
        if let Owner::Program(attachment) = &self.owner { Some(attachment) } else { None }
    }
}

impl Dispatch {
    fn new(hooks: Hooks, found: Vec<&BpfAttachment>) -> Self {
        let attachments: BTreeSet<String> = found.iter().map(ToString::to_string).collect();
        let named: Vec<&str> = attachments.iter().take(MOST_NAMED).map(String::as_str).collect();
        let places = match (attachments.len(), hooks) {
            (0, KPROBE) => "kprobe".into(),
            (0, UPROBE) => "uprobe".into(),
            (0, TRAMPOLINE) => "trampoline".into(),
            (0, _) if hooks & !ANY_TRACEPOINT == 0 => "tracepoint".into(),
            (0, _) => "tracepoint or kprobe".into(),
            (..=MOST_NAMED, _) => named.join(", "),
            (all, _) => format!("{} and {} more", named.join(", "), all - MOST_NAMED),
        };
        let programs = found.iter().map(|attachment| attachment.program).collect();
        Self { name: format!("[dispatch] {places}").into(), attachments, programs }
    }
}

fn hook_of_program(program: &BpfProgram, attachment: &BpfAttachment) -> Hooks {
    let is_syscall = ["sys_enter_", "sys_exit_"].iter().any(|it| attachment.target.starts_with(it));
    match (attachment.hook.as_str(), program.kind_name()) {
        ("tracepoint", _) if is_syscall => SYSCALL,
        ("tracepoint", "tracepoint") => TRACEPOINT,
        ("tracepoint", _) => RAW_TRACEPOINT,
        ("kprobe" | "kretprobe" | "kprobe_multi", _) => KPROBE,
        ("uprobe" | "uretprobe" | "uprobe_multi", _) => UPROBE,
        ("fentry" | "fexit" | "fsession" | "fmod_ret" | "lsm" | "struct_ops", _) => TRAMPOLINE,
        // Before Linux 6.6, a link does not say what its perf event is.
        ("perf_event", "tracepoint") => TRACEPOINT | SYSCALL,
        ("perf_event", "kprobe") => KPROBE | UPROBE,
        _ => 0,
    }
}

/// `probe` and the names after it are those that `perf probe` gives.
fn hook_of_event(category: &str) -> Hooks {
    match category {
        "syscalls" => SYSCALL,
        "kprobes" | "probe" => KPROBE,
        "uprobes" => UPROBE,
        _ if category.starts_with("probe_") || category.starts_with("sdt_") => UPROBE,
        _ => TRACEPOINT,
    }
}
