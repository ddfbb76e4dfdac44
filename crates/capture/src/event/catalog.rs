//! The events that have names on this machine.

use std::path::Path;

use perfdata::Attr;
use perfdata::attr::{flag, kind};

use super::tracefs::Tracefs;
use super::{Error, Time, generic, pmu};
use crate::sys::perf_event::is_unsupported;
use crate::sys::{PerfEvent, Watch, explain};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Hardware,
    Software,
    Time,
    Cache,
    Pmu,
    Tracepoint,
    Marker,
}

#[derive(Debug, Clone)]
pub struct Named {
    pub class: Class,
    pub name: String,
    pub alias: Option<&'static str>,
    /// The PMU that has it.
    pub unit: String,
    /// The same event by its terms.
    pub encoding: Option<String>,
    /// What a count is multiplied by, and the unit of the result.
    pub scale_unit: Option<String>,
    /// A tracepoint's format, or a marker's arguments.
    pub description: Option<String>,
}

impl Named {
    pub fn new(class: Class, name: String, unit: &str) -> Self {
        let (alias, encoding, scale_unit, description) = (None, None, None, None);
        Self { class, name, alias, unit: unit.into(), encoding, scale_unit, description }
    }

    /// Whether the machine has it. A refusal for lack of privileges does not say that it has not.
    pub fn is_supported(&self) -> bool {
        let Some((kind, config)) = generic::find(&self.name) else { return true };
        let flags = flag::DISABLED | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;
        let attr = Attr { kind, config, flags, ..Attr::default() };
        let open = || PerfEvent::open(&attr, Watch::Thread { tid: 0, cpu: None }, None);
        (kind == kind::SOFTWARE || explain::has_pmu())
            && !open().is_err_and(|error| is_unsupported(&error))
    }
}

/// All but tracepoints, whether the machine has them or not.
pub fn counters() -> Vec<Named> {
    let generic = |(name, kind, config): (String, u32, u64)| {
        let (class, unit) = match kind {
            kind::HARDWARE => (Class::Hardware, "cpu"),
            kind::SOFTWARE => (Class::Software, "software"),
            _ => (Class::Cache, "cpu"),
        };
        let encoding = (kind == kind::SOFTWARE).then(|| format!("software/config={config:#x}/"));
        Named { alias: generic::alias_of(&name), encoding, ..Named::new(class, name, unit) }
    };
    let mut all: Vec<_> = generic::all().map(generic).collect();
    all.extend(Time::NAMES.map(|(name, _)| Named::new(Class::Time, name.into(), "tool")));
    for pmu in pmu::list(Path::new(pmu::SYSFS)) {
        for name in pmu.event_names() {
            let read = |suffix| pmu.read("events", &format!("{name}{suffix}"));
            let scale = read(".scale").unwrap_or_else(|| "1".into());
            all.push(Named {
                encoding: read("").map(|terms| format!("{}/{terms}/", pmu.name)),
                scale_unit: read(".unit").map(|unit| scale + &unit),
                ..Named::new(Class::Pmu, format!("{}/{name}/", pmu.name), &pmu.name)
            });
        }
    }
    all.sort_by_cached_key(|event| (event.class as u8, event.name.clone()));
    all
}

pub fn tracepoints() -> Result<Vec<Named>, Error> {
    let specs = Tracefs::open().map_err(Error::Tracefs)?.events("*", "*");
    let named = specs.into_iter().map(|spec| Named {
        encoding: Some(format!("tracepoint/config={:#x}/", spec.attr.config)),
        description: spec.tracepoint.map(|it| it.format.replace('\t', " ")),
        ..Named::new(Class::Tracepoint, spec.name, "tracepoint")
    });
    Ok(named.collect())
}
