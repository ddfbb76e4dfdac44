//! The PMUs that sysfs describes: their terms, named events and CPUs.

use std::fs;
use std::path::{Path, PathBuf};

use perfdata::attr::{flag, kind};

use super::{Error, Spec, bad, generic, glob};
use crate::sys::cpus;

pub const SYSFS: &str = "/sys/bus/event_source/devices";

pub struct Pmu {
    pub name: String,
    dir: PathBuf,
    pub kind: u32,
}

/// Every PMU, by name.
pub fn list(sysfs: &Path) -> Vec<Pmu> {
    let entries = fs::read_dir(sysfs).into_iter().flatten().flatten();
    let mut pmus: Vec<Pmu> = entries
        .filter_map(|entry| {
            let kind = fs::read_to_string(entry.path().join("type")).ok()?.trim().parse().ok()?;
            Some(Pmu { name: entry.file_name().into_string().ok()?, dir: entry.path(), kind })
        })
        .collect();
    pmus.sort_by(|a, b| a.name.cmp(&b.name));
    pmus
}

impl Pmu {
    /// `imc` also stands for `uncore_imc_0`, `uncore_imc_1` and so on.
    pub fn answers_to(&self, pattern: &str) -> bool {
        let short = self.name.strip_prefix("uncore_").unwrap_or(&self.name);
        [&*self.name, short].into_iter().any(|name| {
            let family = name.rsplit_once('_').filter(|(_, unit)| unit.parse::<u32>().is_ok());
            glob(pattern, name) || family.is_some_and(|(family, _)| family == pattern)
        })
    }

    /// `None` unless it is the PMU of one kind of core. Intel's list is empty while all of the
    /// kind are offline.
    pub fn core_cpus(&self) -> Option<Vec<u32>> {
        self.read(".", "cpus").map(|list| cpus::parse(&list).unwrap_or_default())
    }

    pub fn has_event(&self, name: &str) -> bool {
        self.read("events", name).is_some()
    }

    /// A file with a suffix only describes an event.
    pub fn event_names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.dir.join("events")).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let suffixes = [".scale", ".unit", ".per-pkg", ".snapshot"];
        names.filter(|name| !suffixes.iter().any(|suffix| name.ends_with(suffix))).collect()
    }

    /// The event `NAME/terms/`.
    pub fn event(&self, terms: &str) -> Result<Spec, Error> {
        let mut spec = Spec::new(&format!("{}/{terms}/", self.name), self.kind, 0);
        let package_cpus = self.read(".", "cpumask").and_then(|list| cpus::parse(&list).ok());
        spec.uncore = package_cpus.is_some();
        spec.cpus = package_cpus.or_else(|| self.core_cpus());
        spec.core_pmu = (spec.cpus.is_some() && !spec.uncore).then_some(self.kind);
        let mut required = Vec::new();
        for (term, value) in split(terms) {
            match self.read("events", term).filter(|_| value.is_none()) {
                Some(meaning) => {
                    for (term, value) in split(&meaning) {
                        match value {
                            Some("?") => required.push(term.to_owned()),
                            _ => self.apply(&mut spec, term, value)?,
                        }
                    }
                    let scale = self.read("events", &format!("{term}.scale"));
                    spec.scale = scale.and_then(|scale| scale.parse().ok()).unwrap_or(1.0);
                    spec.unit = self.read("events", &format!("{term}.unit")).unwrap_or_default();
                }
                None => self.apply(&mut spec, term, value)?,
            }
        }
        match required.iter().find(|&needed| split(terms).all(|(term, _)| term != needed)) {
            Some(term) => Err(bad(&spec.name, format!("it needs a value for `{term}`"))),
            None => Ok(spec),
        }
    }

    fn apply(&self, spec: &mut Spec, term: &str, value: Option<&str>) -> Result<(), Error> {
        if let Some(format) = self.read("format", term) {
            let number = number(spec, term, value)?;
            return place(spec, &format, number)
                .ok_or_else(|| bad(&spec.name, format!("{number} does not fit `{term}`")));
        }
        match generic::find(term).filter(|_| value.is_none()) {
            Some((kind::RAW, config)) => spec.attr.config = config,
            Some((generic @ (kind::HARDWARE | kind::CACHE), config)) if spec.core_pmu.is_some() => {
                (spec.attr.kind, spec.attr.config) = (generic, config);
            }
            _ => apply_common(spec, term, value)?,
        }
        Ok(())
    }

    pub fn read(&self, folder: &str, file: &str) -> Option<String> {
        let text = fs::read_to_string(self.dir.join(folder).join(file)).ok()?;
        Some(text.trim().to_owned())
    }
}

/// Splits `a=1,b` into its terms.
pub fn split(terms: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    terms.split(',').map(str::trim).filter(|term| !term.is_empty()).map(|term| {
        term.split_once('=').map_or((term, None), |(term, value)| (term.trim(), Some(value.trim())))
    })
}

/// The terms that every event takes.
pub fn apply_common(spec: &mut Spec, term: &str, value: Option<&str>) -> Result<(), Error> {
    match (term, value) {
        ("name", Some(name)) => spec.name = name.trim_matches('\'').to_owned(),
        ("period" | "freq", Some(_)) => {
            spec.attr.sample_period = number(spec, term, value)?;
            spec.attr.set(flag::FREQ, term == "freq");
        }
        ("config" | "config1" | "config2" | "config3", Some(_)) => {
            let number = number(spec, term, value)?;
            place(spec, &format!("{term}:0-63"), number);
        }
        _ => return Err(bad(&spec.name, format!("`{term}` is not one of its terms"))),
    }
    Ok(())
}

/// A term without a value is 1.
fn number(spec: &Spec, term: &str, value: Option<&str>) -> Result<u64, Error> {
    let text = value.unwrap_or("1");
    let parsed = text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.map_err(|_| bad(&spec.name, format!("`{term}` takes a number, not `{text}`")))
}

/// Spreads a value over the bits that a format such as `config:0-7,32-35` names.
fn place(spec: &mut Spec, format: &str, mut value: u64) -> Option<()> {
    let (field, bits) = format.split_once(':')?;
    let field = match field {
        "config" => &mut spec.attr.config,
        "config1" => &mut spec.attr.config1,
        "config2" => &mut spec.attr.config2,
        "config3" => &mut spec.attr.config3,
        "config4" => &mut spec.attr.config4,
        _ => return None,
    };
    for bit in cpus::parse(bits).ok()? {
        *field = *field & !1u64.checked_shl(bit)? | (value & 1) << bit;
        value >>= 1;
    }
    (value == 0).then_some(())
}
