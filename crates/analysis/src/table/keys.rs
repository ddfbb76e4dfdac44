//! `--sort`: what tells one row of a table from another. A key is a variant of [`Key`] and its arm
//! in [`Key::definition`].

use perfdata::attr::field;
use perfdata::sample::ABSENT;
use serde_json::json;
use strum::VariantArray;

use super::cell::{Cell, Content, level};
use super::program_cells::Owner;
use crate::function::Function;
use crate::sample::Kind;
use crate::split_event::core_pmu;
use crate::{
    CodeKind, Container, Context, Error, Frame, Location, LocationId, Profile, Recording, Row,
    UNKNOWN, programs, waits,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Key {
    Comm,
    Pid,
    Tid,
    Cpu,
    Time,
    Pmu,
    Dso,
    Symbol,
    Srcline,
    Srcfile,
    Cgroup,
    Context,
    Parent,
    Prog,
    ProgId,
    Attach,
    Loader,
    Map,
    State,
    Reason,
    Site,
    Waker,
    WakerStack,
    Preemptor,
}

/// What a key's cell is made from.
pub(super) enum Source {
    /// A row's event, thread, CPU and cgroup.
    Task(fn(&Recording, &Row) -> Cell),
    /// All of a row, with its stack.
    Stack(fn(&Recording, &Profile, &Row) -> Cell),
    Program(fn(&Owner<'_>, &Recording) -> Cell),
    /// Each frame of a stack has a cell of its own.
    Frame(fn(&FrameAt<'_>) -> Cell),
}

pub(super) struct FrameAt<'a> {
    pub recording: &'a Recording<'a>,
    pub at: LocationId,
    pub frame: &'a Frame,
    pub full_paths: bool,
}

/// What a recording must hold, and the flags of `record` that put it there.
enum Need {
    Nothing,
    Field(u64, &'static str),
    Event(Kind, &'static str),
    KindsOfCore,
}

const STACKS: Need = Need::Field(field::CALLCHAIN, "-g");
const WAITS: Need = Need::Event(Kind::Blocked, "--off-cpu");
const WAKERS: Need = Need::Event(Kind::Waker, "--off-cpu --wakers");

impl Key {
    /// Its heading, what it needs, and its cell.
    fn definition(self) -> (&'static str, Need, Source) {
        use Need::{Event, Field, KindsOfCore, Nothing};
        use Source::{Frame, Program, Stack, Task};
        match self {
            Self::Comm => ("Command", Nothing, Task(comm)),
            Self::Pid => ("    Pid:Command", Nothing, Task(pid)),
            Self::Tid => ("    Tid:Command", Nothing, Task(tid)),
            Self::Cpu => ("CPU", Field(field::CPU, "--sample-cpu or -a"), Task(cpu)),
            Self::Time => ("Time", Field(field::TIME, "-T"), Task(time)),
            Self::Pmu => ("PMU", KindsOfCore, Task(pmu)),
            Self::Cgroup => ("Cgroup", Field(field::CGROUP, "--all-cgroups"), Task(cgroup)),
            Self::Dso => ("Shared Object", Nothing, Frame(dso)),
            Self::Symbol => ("Symbol", Nothing, Frame(symbol)),
            Self::Srcline => ("Source:Line", Nothing, Frame(srcline)),
            Self::Srcfile => ("Source File", Nothing, Frame(srcfile)),
            Self::Context => ("Context", STACKS, Stack(context)),
            Self::Parent => ("Parent symbol", STACKS, Stack(parent)),
            Self::Prog => ("Program", Nothing, Program(|it, of| it.name(of))),
            Self::ProgId => ("Id:Program", Nothing, Program(|it, of| it.id(of))),
            Self::Attach => ("Attached To", Nothing, Program(|it, of| it.attachments(of))),
            Self::Loader => ("Loader", Nothing, Program(|it, of| it.loader(of))),
            Self::Map => ("Map", STACKS, Program(|it, of| it.map(of))),
            Self::State => ("State", WAITS, Stack(state)),
            Self::Reason => ("Reason", WAITS, Stack(reason)),
            Self::Site => ("Site", WAITS, Stack(site)),
            Self::Waker => ("Waker", WAKERS, Stack(waker)),
            Self::WakerStack => ("Waker's Stack", WAKERS, Stack(waker_stack)),
            Self::Preemptor => ("Preemptor", Event(Kind::Preemptor, "--off-cpu"), Stack(preemptor)),
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn heading(self) -> &'static str {
        self.definition().0
    }

    pub(super) fn source(self) -> Source {
        self.definition().2
    }

    pub fn is_of_frame(self) -> bool {
        matches!(self.source(), Source::Frame(_))
    }

    pub fn is_of_program(self) -> bool {
        matches!(self.source(), Source::Program(_))
    }

    pub(super) fn reads_stack(self) -> bool {
        matches!(self.source(), Source::Stack(_) | Source::Program(_))
    }

    pub(super) fn reads_lines(self) -> bool {
        matches!(self, Self::Srcline | Self::Srcfile)
    }

    /// Refuses a key that the recording cannot answer.
    pub fn check(self, recording: &Recording) -> Result<(), Error> {
        let mut events = recording.events().iter();
        let lack = match self.definition().1 {
            Need::Field(field, flags) if !events.any(|event| event.attr.samples(field)) => {
                format!("more than these samples hold; record with {flags}")
            }
            Need::Event(kind, flags) if !events.any(|event| Kind::of(event) == Some(kind)) => {
                format!("a recording made with `perfbee record {flags}`")
            }
            Need::KindsOfCore if events.all(|event| core_pmu(event).is_none()) => {
                "an event that was split over kinds of core; try --sort cpu".into()
            }
            _ => return Ok(()),
        };
        Err(Error::Options(format!("--sort {} needs {lack}", self.name())))
    }
}

fn comm(recording: &Recording, row: &Row) -> Cell {
    Cell::plain("comm", &recording.thread(row.thread).comm)
}

/// Its name is added by [`name_processes`], once the last one is known.
fn pid(recording: &Recording, row: &Row) -> Cell {
    let pid = recording.thread(row.thread).pid as i32;
    Cell::new(format!("{pid:7}"), vec![("pid", json!(pid))])
}

pub(super) fn name_processes<'a>(recording: &Recording, pids: impl Iterator<Item = &'a mut Cell>) {
    let names = recording.process_names();
    for cell in pids {
        let pid = cell.field("pid").and_then(|pid| pid.as_i64()).unwrap_or(-1);
        let name = names.get(&(pid as u32)).copied().unwrap_or(UNKNOWN);
        let fields = [cell.json(), vec![("process", json!(name))]].concat();
        *cell = Cell::new(format!("{}:{name}", cell.text()), fields);
    }
}

fn tid(recording: &Recording, row: &Row) -> Cell {
    let thread = recording.thread(row.thread);
    let (tid, comm) = (thread.tid as i32, &*thread.comm);
    Cell::new(format!("{tid:7}:{comm}"), vec![("tid", json!(tid)), ("thread", json!(comm))])
}

fn cpu(_: &Recording, row: &Row) -> Cell {
    match row.cpu {
        ABSENT => Cell::absent("cpu", "-"),
        cpu => Cell::new(format!("{cpu:03}"), vec![("cpu", json!(cpu))]),
    }
}

fn time(_: &Recording, row: &Row) -> Cell {
    let Some(start) = row.time.map(|time| time.get() - 1) else {
        return Cell::absent("time_ns", "-");
    };
    let text = format!("{}.{:06}", start / 1_000_000_000, start % 1_000_000_000 / 1000);
    Cell::new(text, vec![("time_ns", json!(start))])
}

fn pmu(recording: &Recording, row: &Row) -> Cell {
    let pmu = core_pmu(&recording.events()[usize::from(row.event)]);
    pmu.map_or_else(|| Cell::absent("pmu", "-"), |pmu| Cell::plain("pmu", &pmu))
}

fn cgroup(recording: &Recording, row: &Row) -> Cell {
    let path = recording.cgroup(row.cgroup).map_or(UNKNOWN, |path| path);
    let Container { id, pod_uid } = Container::of(path);
    Cell::plain_with("cgroup", path, vec![("container_id", json!(id)), ("pod_uid", json!(pod_uid))])
}

fn dso(it: &FrameAt<'_>) -> Cell {
    Cell::plain("dso", &it.frame.module.name)
}

fn symbol(&FrameAt { recording, at, frame, .. }: &FrameAt<'_>) -> Cell {
    let (is_user, offset) = (frame.module.kind.is_user(), recording.location(at).offset);
    let Some(name) = frame.symbol.as_deref() else {
        let image = frame.module.image.map_or(u32::MAX, |image| image.0);
        return Cell::Address { is_user, image, offset };
    };
    let (level, function) = (level(is_user), identity(recording, at, frame));
    if frame.inlined {
        let fields = vec![("symbol", json!(name)), ("inlined", json!(true))];
        let text = format!("{level}{name} (inlined)");
        return Content { text, in_text: None, fields, function }.into();
    }
    let start = offset.wrapping_sub(frame.symbol_offset);
    let address = frame.stripped.then(|| ("address", json!(format!("{start:#018x}"))));
    let (text, in_text) = ([level, name].concat(), Some(("symbol", level.len())));
    Content { text, in_text, fields: address.into_iter().collect(), function }.into()
}

fn identity(recording: &Recording, at: LocationId, frame: &Frame) -> Option<Function> {
    let mut function = Function::of(recording, at, frame);
    if function.kind == CodeKind::Bpf {
        // A program's name gets its tag when a namesake is loaded, maybe after its first sample.
        function.owner = programs::without_tag(&function.owner).into();
    }
    // The symbol of a real BPF function holds a hash of its instructions, saved or not.
    (function.kind != CodeKind::Bpf || frame.inlined).then_some(function)
}

fn srcline(&FrameAt { recording, at, frame, full_paths }: &FrameAt<'_>) -> Cell {
    let fields = vec![
        ("file", json!(frame.file.as_deref())),
        ("line", json!(frame.line)),
        ("source", json!(frame.text.as_deref().map(str::trim))),
    ];
    let location = recording.location(at);
    // With exact counts, a BPF program without lines has the numbers that the verifier gives.
    let program = location.module.program().filter(|_| frame.line.is_none());
    let index =
        program.and_then(|id| recording.names.bpf.program(id)?.index_at(location.instruction()));
    let text = match index {
        Some(index) => format!("{}:instruction {index}", programs::name_at(recording, at)),
        None => source_line(frame, location, full_paths),
    };
    Cell::plain_with("srcline", &text, fields)
}

/// `file.c:12`, or the nearest thing to it that is known.
pub(super) fn source_line(frame: &Frame, at: &Location, full_paths: bool) -> String {
    match (frame.source_line(), &frame.file, frame.line, frame.own_symbol()) {
        (_, Some(file), Some(line @ 1..), _) if full_paths => format!("{file}:{line}"),
        (Some(line), ..) => line,
        (.., Some(symbol)) => format!("{symbol}+{}", frame.symbol_offset),
        _ => format!("{}[{:x}]", frame.module.name, at.offset),
    }
}

fn srcfile(it: &FrameAt<'_>) -> Cell {
    let file = if it.full_paths { it.frame.file.as_deref() } else { it.frame.file_name() };
    Cell::plain("srcfile", file.unwrap_or(UNKNOWN))
}

fn context(recording: &Recording, profile: &Profile, row: &Row) -> Cell {
    Cell::plain("context", Context::of(recording, profile.stack(row.stack)).name())
}

fn parent(recording: &Recording, profile: &Profile, row: &Row) -> Cell {
    let parent = profile.filter.parent.as_ref();
    let name = parent.and_then(|parent| parent.of(recording, profile.stack(row.stack)));
    Cell::plain("parent", name.as_deref().unwrap_or("[other]"))
}

fn state(recording: &Recording, _: &Profile, row: &Row) -> Cell {
    Cell::plain("state", waits::state(recording, row))
}

fn reason(recording: &Recording, profile: &Profile, row: &Row) -> Cell {
    Cell::plain("reason", waits::reason(recording, profile, row))
}

fn site(recording: &Recording, profile: &Profile, row: &Row) -> Cell {
    Cell::plain("site", &waits::site(recording, profile, row))
}

fn waker(recording: &Recording, profile: &Profile, row: &Row) -> Cell {
    Cell::plain("waker", &waits::waker(recording, profile, row))
}

fn waker_stack(recording: &Recording, profile: &Profile, row: &Row) -> Cell {
    Cell::plain("waker_stack", &waits::waker_stack(recording, profile, row))
}

fn preemptor(recording: &Recording, profile: &Profile, row: &Row) -> Cell {
    let (who, cgroup) = waits::preemptor(recording, profile, row);
    let text = cgroup.as_ref().map_or(who.clone(), |cgroup| format!("{who} in {cgroup}"));
    Cell::new(text, vec![("preemptor", json!(who)), ("preemptor_cgroup", json!(cgroup))])
}
