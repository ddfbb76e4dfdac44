//! Event names, and opening the events they stand for.

pub mod catalog;
mod cores;
mod generic;
#[cfg(test)]
mod machines;
mod parse;
mod pmu;
mod probe;
mod tracefs;

use crate::sys::{PerfEvent, explain};
use perfdata::Attr;
use perfdata::attr::flag;
use perfdata::tracing::Tracepoint;

pub use cores::{Cores, Share, for_cpu};
pub use parse::{parse, parse_each, parse_lists};
pub use probe::{FileSites, Probe, Probed, Sites, is_probe};
pub use tracefs::tracing_data;

pub use crate::sys::uprobe::Place;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("unknown event `{0}`")]
    Unknown(String),
    #[error("bad event `{event}`: {problem}")]
    Bad { event: String, problem: String },
    #[error("cannot look up tracepoints: {}", explain::tracefs_failure(.0))]
    Tracefs(std::io::Error),
}

/// One event of an `-e` list. A generic one stands for every kind of core: see [`Cores`].
#[derive(Debug, Clone, PartialEq)]
pub struct Spec {
    /// As perf would print it.
    pub name: String,
    /// Its place among the events as typed, which its parts for each kind of core share.
    pub position: usize,
    /// Only what the name says. `sample_period` is 0 unless a `period=` or `freq=` term set it.
    pub attr: Attr,
    /// It belongs to the group of the event before it. The first of a group is its leader.
    pub joins_group: bool,
    /// `:u`, `:k` or `:h` was given, so the `EXCLUDE_*` flags are the user's choice.
    pub levels_chosen: bool,
    /// `:P`: the precise level is 3, and may be lowered until the event opens.
    pub most_precise: bool,
    /// `EXCLUDE_GUEST` comes of `:p` or `:P` alone, so it may be given up.
    pub guest_implied: bool,
    /// What a count is multiplied by to give `unit`.
    pub scale: f64,
    pub unit: String,
    /// The only CPUs on which it may be opened, where its PMU names them.
    pub cpus: Option<Vec<u32>>,
    /// The type of its PMU, if it is for one kind of core.
    pub core_pmu: Option<u32>,
    /// Its PMU counts a package or a device, never a task.
    pub uncore: bool,
    pub tracepoint: Option<Tracepoint>,
    /// What a tracepoint's fields must be, in the kernel's grammar.
    pub filter: Option<String>,
    /// With this, `attr` is only that of the probe's gate.
    pub probe: Option<Probe>,
    /// With this, `attr` counts nothing.
    pub time: Option<Time>,
}

/// The times that `stat` works out itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Time {
    Duration,
    User,
    System,
}

impl Time {
    const NAMES: [(&str, Self); 3] = [
        ("duration_time", Self::Duration),
        ("user_time", Self::User),
        ("system_time", Self::System),
    ];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    User,
    Kernel,
}

impl Spec {
    pub(crate) fn new(name: &str, kind: u32, config: u64) -> Self {
        let attr = Attr { kind, config, ..Attr::default() };
        let (scale, unit) = if attr.is_clock() { (1e-6, "msec") } else { (1.0, "") };
        Self {
            name: name.to_owned(),
            position: 0,
            attr,
            joins_group: false,
            levels_chosen: false,
            most_precise: false,
            guest_implied: false,
            scale,
            unit: unit.to_owned(),
            cpus: None,
            core_pmu: None,
            uncore: false,
            tracepoint: None,
            filter: None,
            probe: None,
            time: None,
        }
    }

    /// As in perf, this overrides the modifiers, and leaves the name alone.
    pub fn keep_to(&mut self, level: Level) {
        if self.time.is_none() {
            self.attr.set(flag::EXCLUDE_KERNEL, level == Level::User);
            self.attr.set(flag::EXCLUDE_USER, level == Level::Kernel);
            self.levels_chosen = true;
        }
    }

    /// Takes each descriptor of the event, before it is enabled.
    pub(crate) fn set_filter(&self, event: &PerfEvent) -> std::io::Result<()> {
        let Some(filter) = &self.filter else { return Ok(()) };
        event.set_filter(filter).map_err(|_| {
            let format = self.tracepoint.as_ref().map_or("", |it| &it.format);
            let fields = tracefs::fields(format).join(", ");
            let text =
                format!("the kernel rejects the filter `{filter:.200}`; the fields are {fields}");
            std::io::Error::other(text)
        })
    }

    /// Makes it count user code only, and says so in its name: all that a user without
    /// privileges may ask for.
    pub fn restrict_to_user(&mut self) {
        self.attr.set(flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV, true);
        self.name = parse::with_modifiers(&self.name, "u", self.tracepoint.is_some());
        self.levels_chosen = true;
    }

    /// Goes on to the next way to open it precisely. After the last, it is as it was asked for,
    /// and the result is `false`.
    pub fn relax_precision(&mut self) -> bool {
        if self.guest_implied {
            // AMD's IBS, which takes the precise events there, refuses the flag.
            self.attr.flags ^= flag::EXCLUDE_GUEST;
            if !self.attr.has(flag::EXCLUDE_GUEST) {
                return true;
            }
        }
        let lower = self.attr.precise().checked_sub(1);
        if self.most_precise {
            self.attr.set_precise(lower.unwrap_or(3));
        }
        self.most_precise && lower.is_some()
    }

    pub fn opens_on(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }
}

/// How many events were typed to give these.
pub fn count_as_typed(specs: &[Spec]) -> usize {
    specs.iter().map(|spec| spec.position + 1).max().unwrap_or(0)
}

fn bad(event: &str, problem: impl Into<String>) -> Error {
    Error::Bad { event: event.to_owned(), problem: problem.into() }
}

/// Whether `name` fits a pattern in which `*` is any text and `?` any one byte.
pub fn glob(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.as_bytes(), name.as_bytes());
    let (mut p, mut n, mut retry) = (0, 0, None);
    while n < name.len() {
        match (pattern.get(p), retry) {
            (Some(b'*'), _) => (p, retry) = (p + 1, Some((p + 1, n))),
            (Some(&byte), _) if byte == b'?' || byte == name[n] => (p, n) = (p + 1, n + 1),
            (_, Some((after, from))) => (p, n, retry) = (after, from + 1, Some((after, from + 1))),
            _ => return false,
        }
    }
    pattern[p..].iter().all(|&byte| byte == b'*')
}

#[cfg(test)]
mod tests {
    use super::glob;

    #[test]
    fn wildcards_match_whole_names() {
        assert!(glob("sys_*_read?", "sys_enter_readv"));
        assert!(glob("*a*a", "banana") && glob("*", ""));
        assert!(!glob("sys_*_read", "sys_enter_readv"));
    }
}
