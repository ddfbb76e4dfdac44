//! All that is asked of a language in user space. Each has a folder here, and one in
//! `bpf/interpreter`.

use std::ops::Range;

use perfdata::extension::Interpreter;

use super::elf::Elf;
use super::lines::Lines;
use super::messages::{Attached, LanguageNumber, RawCode, Waiting, WaitingStep};
use super::python;

pub enum Language {
    Python(python::Build),
}

/// What languages keep between two functions that they name.
#[derive(Default)]
pub struct Naming {
    python: python::Sources,
}

impl Language {
    /// `None` if the binary has no interpreter. The error is for one that cannot be read.
    pub fn of(elf: &mut Elf<'_>) -> Option<Result<Self, String>> {
        let (first, last) = python::known_versions();
        let unknown = |what| {
            format!(
                "is {what}, so its stacks have only native frames; Python's are read in the \
                 usual builds of {first} to {last}"
            )
        };
        Some(python::recognize(elf)?.map(Self::Python).map_err(unknown))
    }

    pub fn describe(&self, path: &str) -> Interpreter {
        let Self::Python(build) = self;
        let is_embedded = !path.rsplit('/').next().is_some_and(|name| name.contains("python"));
        let prefixes = python::SYMBOL_PREFIXES.into_iter().filter(|_| is_embedded);
        Interpreter {
            name: format!("Python 3.{}", build.layout.minor),
            path: path.to_owned(),
            symbol_prefixes: prefixes.map(String::from).collect(),
        }
    }

    /// What its walker needs in a process that has loaded it `bias` bytes up.
    pub fn attached(&self, binary: u32, bias: u64) -> Attached {
        let Self::Python(build) = self;
        let (state, language) = (bias.wrapping_add(build.runtime), LanguageNumber::LANGUAGE_PYTHON);
        Attached { bias, state, binary, language: language.0, python: build.layout }
    }

    /// The native code that runs frames.
    pub fn loops(&self) -> &[Range<u64>] {
        let Self::Python(build) = self;
        &build.loops
    }

    pub fn has_loop_for_each_frame(&self) -> bool {
        let Self::Python(build) = self;
        python::has_loop_for_each_frame(build.layout.minor)
    }

    pub fn lines(&self, code: &RawCode) -> Option<Lines> {
        let Self::Python(build) = self;
        Some(python::lines(build.layout.minor, code.first_line, code.line_table.as_ref()?))
    }

    /// A name that says more than the code's own, which the process `pid` has run.
    pub fn qualified_name(
        &self,
        code: &RawCode,
        (pid, shares_root): (u32, bool),
        naming: &mut Naming,
    ) -> Option<String> {
        let Self::Python(build) = self;
        (!python::has_qualified_names(build.layout.minor)).then_some(())?;
        naming.python.scopes(pid, shares_root, &code.file)?.qualified(&code.name, code.first_line)
    }

    /// Does for a thread that is off the CPU what its walker does in BPF. Also returns whether the
    /// thread waits for the global lock.
    pub fn walk(&self, attached: &Attached, thread: &Waiting) -> (Vec<WaitingStep>, bool) {
        let Self::Python(_) = self;
        python::walk_waiting(attached, thread)
    }
}
