//! An object file, with the values that its variables are to start with.

use std::path::{Path, PathBuf};

use libbpf_rs::btf::types::DataSec;
use libbpf_rs::libbpf_sys as raw;

use super::elf;
use super::handle::{self, Handle};
use super::maps::DeclaredMap;
use super::types::{self, Field, Type, Types};
use crate::sys::{Cause, bpf};

pub struct ObjectFile {
    path: PathBuf,
    bytes: Vec<u8>,
    programs: Vec<Declared>,
    maps: Vec<DeclaredMap>,
    types: Types,
    sections: Vec<DataSection>,
}

/// A program as the object declares it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declared {
    pub name: String,
    pub section: String,
    /// `enum bpf_prog_type`, or 0 if nothing tells it.
    pub kind: u32,
    /// Whether the object puts it in a tail-call table.
    pub is_tail_called: bool,
}

struct DataSection {
    name: String,
    type_id: u32,
    data: Vec<u8>,
}

impl ObjectFile {
    pub fn open(path: &Path) -> Result<Self, Cause> {
        let about = |text| Cause::from_line(format!("{} {text}", path.display()));
        let bytes = elf::read(path).map_err(about)?;
        let handle = open(path, &bytes)?;
        let btf = handle.btf();
        let in_slots = elf::in_slots(&bytes);
        let declare = |program: *mut raw::bpf_program| {
            // SAFETY: the program is the handle's, and its names are C strings.
            let (name, section, kind) = unsafe {
                (
                    handle::text(raw::bpf_program__name(program)),
                    handle::text(raw::bpf_program__section_name(program)),
                    raw::bpf_program__type(program),
                )
            };
            let context = || btf.as_ref().and_then(|btf| types::context_of(btf, &name));
            let kind = if kind == 0 { older_kind(&section, context().as_deref()) } else { kind };
            Declared { is_tail_called: in_slots.contains(&name), name, section, kind }
        };
        let programs = handle.programs().map(declare).collect();
        let sections = btf.iter().flat_map(|btf| btf.type_by_kind::<DataSec<'_>>());
        let sections = sections.filter_map(|section| {
            let name = types::name(section.name());
            // libbpf fills this one from the kernel's configuration.
            let data = handle.data(&name).filter(|_| name != ".kconfig")?;
            Some(DataSection { name, type_id: section.type_id().into(), data })
        });
        let sections: Vec<_> = sections.collect();
        let maps = handle.maps().map(|map| {
            let section = sections.iter().find(|it| handle.data_map(&it.name) == Some(map));
            // SAFETY: the map is the handle's.
            unsafe { DeclaredMap::of(map, section.map(|it| it.name.clone())) }
        });
        let maps = maps.collect();
        let types = btf.as_ref().map(Types::new).unwrap_or_default();
        Ok(Self { path: path.into(), bytes, programs, maps, types, sections })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn programs(&self) -> &[Declared] {
        &self.programs
    }

    pub fn maps(&self) -> &[DeclaredMap] {
        &self.maps
    }

    pub(crate) fn types(&self) -> &Types {
        &self.types
    }

    /// Has the programs of one type load as another.
    pub(crate) fn change_kind(&mut self, from: u32, to: u32) {
        self.programs.iter_mut().filter(|it| it.kind == from).for_each(|it| it.kind = to);
    }

    /// Replaces all of a section of global data.
    pub(crate) fn set_section(&mut self, name: &str, data: Vec<u8>) {
        if let Some(section) = self.sections.iter_mut().find(|section| section.name == name) {
            section.data = data;
        }
    }

    /// The programs with these names, in the object's order. No names choose all.
    pub fn choose(&self, names: &[String]) -> Result<Vec<&Declared>, Cause> {
        let (path, known) = (self.path.display(), self.programs.iter().map(|it| &*it.name));
        let known: Vec<_> = known.collect();
        if known.is_empty() {
            let fix = "a program is a function with a SEC() of its own";
            return Err(Cause::new(format!("{path} has no programs"), fix));
        }
        if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
            let fix = format!("it has {}", known.join(", "));
            return Err(Cause::new(format!("{path} has no program `{name}`"), fix));
        }
        Ok(self.programs.iter().filter(|it| names.is_empty() || names.contains(&it.name)).collect())
    }

    /// Each variable's name, the index of its section, and its place there.
    fn variables(&self) -> impl Iterator<Item = (&str, usize, Field)> {
        self.sections.iter().enumerate().flat_map(|(index, section)| {
            let members = self.types.members(Field::whole(section.type_id));
            members.into_iter().map(move |(name, field)| (name, index, field))
        })
    }

    /// The variable that a name such as `config.ports[2]` starts with. That of a function's static
    /// variable has a dot in it.
    fn variable<'a>(&self, name: &'a str) -> Option<(&'a str, usize, Field)> {
        let matches = self.variables().filter_map(|(variable, section, field)| {
            let rest = name.strip_prefix(variable)?;
            let is_whole = rest.is_empty() || rest.starts_with(['.', '[']);
            is_whole.then(|| (&name[..variable.len()], section, field))
        });
        matches.max_by_key(|found| found.0.len())
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.variable(name).is_some()
    }

    /// Sets a constant or a global variable, or a member or an element of one.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Cause> {
        let path = self.path.display();
        let Some((variable, section, field)) = self.variable(name) else {
            let known: Vec<_> =
                self.variables().map(|it| it.0).filter(|it| !it.contains('.')).collect();
            let fix = match known.is_empty() {
                true => "it has none, or was built without -g".into(),
                false => format!("it has {}", known.join(", ")),
            };
            return Err(Cause::new(format!("{path} has no variable `{name}`"), fix));
        };
        let cannot = |why: String| Cause::from_line(format!("cannot set {name} in {path}: {why}"));
        let section = &mut self.sections[section];
        if section.name.starts_with(".rodata")
            && matches!(self.types.get(field.type_id), Type::Number { .. })
            && !self.types.is_volatile(field.type_id)
            && !elf::is_read(&self.bytes, variable)
        {
            let why = "the compiler built its value into the code; declare it `const volatile`";
            return Err(cannot(why.into()));
        }
        let mut steps = name[variable.len()..].split(['.', '[']).skip(1);
        let field = steps.try_fold(field, |field, step| match step.strip_suffix(']') {
            Some(index) => {
                let index = index.trim().parse().map_err(|_| format!("`{index}` is no index"))?;
                self.types.element(field, index)
            }
            None => self.types.member(field, step),
        });
        self.types.write(field.map_err(cannot)?, value, &mut section.data).map_err(cannot)
    }

    /// Opens `bytes`, which are the file's or a changed copy, with the variables and kinds set.
    pub(super) fn instance(&self, bytes: &[u8]) -> Result<Handle, Cause> {
        let handle = open(&self.path, bytes)?;
        for DataSection { name, data, .. } in &self.sections {
            let Some(map) = handle.data_map(name) else { continue };
            // SAFETY: the map is the handle's, and libbpf copies the data.
            bpf::checked(unsafe {
                raw::bpf_map__set_initial_value(map, data.as_ptr().cast(), data.len() as _)
            })?;
        }
        for (program, declared) in handle.programs().zip(&self.programs) {
            // SAFETY: the program is the handle's. libbpf changes nothing if the kind is the same.
            bpf::checked(unsafe { raw::bpf_program__set_type(program, declared.kind) })?;
        }
        Ok(handle)
    }
}

fn open(path: &Path, bytes: &[u8]) -> Result<Handle, Cause> {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    Handle::open(file_name.split('.').next().unwrap_or_default(), bytes)
        .map_err(|why| Cause::without_fix(format!("libbpf cannot open {}: {why}", path.display())))
}

/// Loaders of packet programs accept any name for a section, such as `xdp_prog` or `from-netdev`.
fn older_kind(section: &str, context: Option<&str>) -> u32 {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| section.starts_with(prefix));
    match context {
        Some("xdp_md") => raw::BPF_PROG_TYPE_XDP,
        None if starts(&["xdp"]) => raw::BPF_PROG_TYPE_XDP,
        Some("__sk_buff") | None if starts(&["socket"]) => raw::BPF_PROG_TYPE_SOCKET_FILTER,
        Some("__sk_buff") if !starts(&["cgroup", "sk", "lwt", "flow"]) => {
            raw::BPF_PROG_TYPE_SCHED_CLS
        }
        None if starts(&["classifier", "tc/", "tc_"]) => raw::BPF_PROG_TYPE_SCHED_CLS,
        _ => raw::BPF_PROG_TYPE_UNSPEC,
    }
}
