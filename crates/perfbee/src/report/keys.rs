//! `--sort`: what tells one row of a report from another.

use analysis::split_event::core_pmu;
use analysis::{CodeKind, Container, Context, Frame, Location, Profile, Recording, Row, UNKNOWN};
use anyhow::{Result, bail};
use perfdata::attr::field;
use perfdata::sample::ABSENT;
use serde_json::{Value, json};

use super::cell::{Cell, Content, level};
use super::{programs, wall};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Comm,
    Pid,
    Tid,
    Cpu,
    Pmu,
    Dso,
    Symbol,
    Srcline,
    Srcfile,
    Cgroup,
    Context,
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

/// Each key's name and heading.
const KEYS: &[(Key, &str, &str)] = &[
    (Key::Comm, "comm", "Command"),
    (Key::Pid, "pid", "    Pid:Command"),
    (Key::Tid, "tid", "    Tid:Command"),
    (Key::Cpu, "cpu", "CPU"),
    (Key::Pmu, "pmu", "PMU"),
    (Key::Dso, "dso", "Shared Object"),
    (Key::Symbol, "symbol", "Symbol"),
    (Key::Srcline, "srcline", "Source:Line"),
    (Key::Srcfile, "srcfile", "Source File"),
    (Key::Cgroup, "cgroup", "Cgroup"),
    (Key::Context, "context", "Context"),
    (Key::Prog, "prog", "Program"),
    (Key::ProgId, "prog-id", "Id:Program"),
    (Key::Attach, "attach", "Attached To"),
    (Key::Loader, "loader", "Loader"),
    (Key::Map, "map", "Map"),
    (Key::State, "state", "State"),
    (Key::Reason, "reason", "Reason"),
    (Key::Site, "site", "Site"),
    (Key::Waker, "waker", "Waker"),
    (Key::WakerStack, "waker-stack", "Waker's Stack"),
    (Key::Preemptor, "preemptor", "Preemptor"),
];

fn names() -> String {
    KEYS.iter().map(|known| known.1).collect::<Vec<_>>().join(", ")
}

pub fn help() -> String {
    format!("What makes a row: {} [default: comm,dso,symbol]", names())
}

/// As in perf, a leading `+` adds to the default, and the last `--sort` counts.
pub fn parse(lists: &[String]) -> Result<Vec<Key>> {
    let list = lists.last().map_or("+", String::as_str);
    let mut keys =
        if list.starts_with('+') { vec![Key::Comm, Key::Dso, Key::Symbol] } else { Vec::new() };
    for word in list.trim_start_matches('+').split([',', ' ']).filter(|word| !word.is_empty()) {
        let name = match word {
            "sym" => "symbol",
            "tgid" => "pid",
            "overhead" | "overhead_children" => continue,
            name => name,
        };
        match KEYS.iter().find(|known| known.1 == name) {
            Some((key, ..)) if keys.contains(key) => {}
            Some((key, ..)) => keys.push(*key),
            None => bail!("--sort has no key `{word}`; choose from {}", names()),
        }
    }
    if keys.is_empty() {
        bail!("--sort needs a key; choose from {}", names());
    }
    Ok(keys)
}

impl Key {
    pub fn name(self) -> &'static str {
        KEYS.iter().find(|known| known.0 == self).map_or("", |known| known.1)
    }

    pub fn heading(self) -> &'static str {
        KEYS.iter().find(|known| known.0 == self).map_or("", |known| known.2)
    }

    /// Whether each frame of a stack has a value of its own.
    pub fn is_of_frame(self) -> bool {
        matches!(self, Self::Dso | Self::Symbol | Self::Srcline | Self::Srcfile)
    }

    pub fn reads_lines(self) -> bool {
        matches!(self, Self::Srcline | Self::Srcfile)
    }

    /// Whether its value takes more of a row than its thread, CPU and cgroup.
    pub fn reads_stack(self) -> bool {
        !self.is_of_frame()
            && !matches!(self, Self::Comm | Self::Pid | Self::Tid | Self::Cpu | Self::Cgroup)
    }

    /// Refuses a key that the recording cannot answer.
    pub fn check(self, recording: &Recording) -> Result<()> {
        let (needs, flag) = match self {
            Self::Cpu => (field::CPU, "--sample-cpu or -a"),
            Self::Pmu if recording.events().iter().all(|event| core_pmu(event).is_none()) => {
                bail!("--sort pmu needs an event that was split over kinds of core; try --sort cpu")
            }
            Self::Cgroup => (field::CGROUP, "--all-cgroups"),
            Self::Context | Self::Map => (field::CALLCHAIN, "-g"),
            Self::State
            | Self::Reason
            | Self::Site
            | Self::Waker
            | Self::WakerStack
            | Self::Preemptor => return wall::check(self, recording),
            _ => return Ok(()),
        };
        if !recording.events().iter().any(|event| event.attr.samples(needs)) {
            bail!("--sort {} needs more than these samples hold; record with {flag}", self.name());
        }
        Ok(())
    }

    /// For a key that is not [`Key::is_of_frame`].
    pub fn of_row(self, recording: &Recording, profile: &Profile, row: &Row) -> Cell {
        let thread = recording.thread(row.thread);
        let (pid, tid, comm) = (thread.pid as i32, thread.tid as i32, &*thread.comm);
        match self {
            Self::Comm => Cell::plain(self, comm),
            // Its name is added by `name_process`, once the last one is known.
            Self::Pid => Cell::new(format!("{pid:7}"), vec![("pid", json!(pid))]),
            Self::Tid => {
                let fields = vec![("tid", json!(tid)), ("thread", json!(comm))];
                Cell::new(format!("{tid:7}:{comm}"), fields)
            }
            Self::Cpu if row.cpu == ABSENT => Cell::new("-", vec![("cpu", Value::Null)]),
            Self::Cpu => Cell::new(format!("{:03}", row.cpu), vec![("cpu", json!(row.cpu))]),
            Self::Pmu => match core_pmu(&recording.events()[usize::from(row.event)]) {
                Some(pmu) => Cell::plain(self, &pmu),
                None => Cell::new("-", vec![("pmu", Value::Null)]),
            },
            Self::Cgroup => {
                let path = recording.cgroup(row.cgroup).map_or(UNKNOWN, |path| path);
                let Container { id, pod_uid } = Container::of(path);
                let fields = vec![("container_id", json!(id)), ("pod_uid", json!(pod_uid))];
                Cell::plain_with(self, path, fields)
            }
            Self::Context => {
                Cell::plain(self, Context::of(recording, profile.stack(row.stack)).name())
            }
            Self::State
            | Self::Reason
            | Self::Site
            | Self::Waker
            | Self::WakerStack
            | Self::Preemptor => wall::cell(self, recording, profile, row),
            Self::Prog | Self::ProgId | Self::Attach | Self::Loader | Self::Map => {
                programs::cell(self, recording, profile, row)
            }
            Self::Dso | Self::Symbol | Self::Srcline | Self::Srcfile => Cell::plain(self, UNKNOWN),
        }
    }

    /// For a key that [`Key::is_of_frame`].
    pub fn of_frame(self, frame: &Frame, at: &Location, full_paths: bool) -> Cell {
        let file = if full_paths { frame.file.as_deref() } else { frame.file_name() };
        match self {
            Self::Symbol => symbol(frame, at),
            Self::Srcline => {
                let fields = vec![
                    ("file", json!(frame.file.as_deref())),
                    ("line", json!(frame.line)),
                    ("source", json!(frame.text.as_deref().map(str::trim))),
                ];
                Cell::plain_with(self, &source_line(frame, at, full_paths), fields)
            }
            Self::Srcfile => Cell::plain(self, file.unwrap_or(UNKNOWN)),
            _ => Cell::plain(self, &frame.module.name),
        }
    }
}

fn symbol(frame: &Frame, at: &Location) -> Cell {
    let is_user = frame.module.kind == CodeKind::User;
    let (level, image) = (level(is_user), frame.module.image.map(|image| image.0));
    let Some(name) = frame.symbol.as_deref() else {
        return Cell::Address { is_user, image: image.unwrap_or(u32::MAX), offset: at.offset };
    };
    if frame.inlined {
        let (text, identity) = (format!("{level}{name} (inlined)"), image.map(|image| (image, 0)));
        let fields = vec![("symbol", json!(name)), ("inlined", json!(true))];
        return Content { text, in_text: None, fields, identity }.into();
    }
    let start = at.offset.wrapping_sub(frame.symbol_offset);
    let identity = image.map(|image| (image, start));
    let fields =
        frame.stripped.then(|| ("address", json!(format!("{start:#018x}")))).into_iter().collect();
    let in_text = Some(("symbol", level.len()));
    Content { text: [level, name].concat(), in_text, fields, identity }.into()
}

/// `file.c:12`, or the nearest thing to it that is known.
pub fn source_line(frame: &Frame, at: &Location, full_paths: bool) -> String {
    match (frame.source_line(), &frame.file, frame.line, frame.own_symbol()) {
        (_, Some(file), Some(line @ 1..), _) if full_paths => format!("{file}:{line}"),
        (Some(line), ..) => line,
        (.., Some(symbol)) => format!("{symbol}+{}", frame.symbol_offset),
        _ => format!("{}[{:x}]", frame.module.name, at.offset),
    }
}

/// Completes a cell of [`Key::Pid`].
pub fn name_process(cell: &mut Cell, name: &str) {
    let fields = [cell.json(), vec![("process", json!(name))]].concat();
    *cell = Cell::new(format!("{}:{name}", cell.text()), fields);
}
