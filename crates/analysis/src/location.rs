//! Places in code, named so that they mean the same at any time and in any process.

use std::sync::{Arc, OnceLock};

use symbols::ImageId;

/// The frame of a thread that waits for an interpreter's global lock, or hands it over.
pub(crate) const GLOBAL_LOCK: &str = "[GIL]";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CodeKind {
    User,
    Kernel,
    /// A function of a BPF program. Trampolines and dispatchers are `Kernel`.
    Bpf,
    /// A function that an interpreter runs. It has lines, and no instructions.
    Interpreted,
    /// No code: it stands for the callers that a stack lacks, or is a [`crate::Marker`].
    Incomplete,
}

impl CodeKind {
    #[inline]
    pub fn is_user(self) -> bool {
        match self {
            Self::User | Self::Interpreted | Self::Incomplete => true,
            Self::Kernel | Self::Bpf => false,
        }
    }
}

/// A binary, a source file, the kernel, a kernel module, or one life of one function that the kernel made.
#[derive(Debug)]
pub struct Module {
    pub kind: CodeKind,
    /// What `--sort dso` shows.
    pub name: Arc<str>,
    /// What `script` shows.
    pub path: Arc<str>,
    /// Where its symbols are, if it is a file or the kernel.
    pub image: Option<ImageId>,
    pub function: Option<BpfFunction>,
    /// Those of an interpreted source file.
    pub(crate) source_functions: Option<Box<boxcar::Vec<SourceFunction>>>,
}

#[derive(Debug)]
pub(crate) struct SourceFunction {
    pub name: Arc<str>,
    /// 0 if it stands for no source.
    pub first_line: u32,
}

/// Code that a `KSYMBOL` record announced. Its symbol is its module's name.
#[derive(Debug)]
pub struct BpfFunction {
    pub address: u64,
    pub len: u32,
    pub(crate) program: OnceLock<u32>,
}

impl Module {
    pub(crate) fn named(
        kind: CodeKind,
        name: &str,
        path: &str,
        image: Option<ImageId>,
    ) -> Arc<Self> {
        let (name, path) = (name.into(), path.into());
        Arc::new(Self { kind, name, path, image, function: None, source_functions: None })
    }

    pub(crate) fn source_file(name: &str, path: &str) -> Arc<Self> {
        let (kind, name, path) = (CodeKind::Interpreted, name.into(), path.into());
        let source_functions = Some(Box::default());
        Arc::new(Self { kind, name, path, image: None, function: None, source_functions })
    }

    pub(crate) fn source_function(&self, offset: u64) -> Option<&SourceFunction> {
        self.source_functions.as_ref()?.get((offset >> u32::BITS) as usize)
    }

    /// Returns the offset of the function's line 0.
    pub(crate) fn add_source_function(&self, function: SourceFunction) -> u64 {
        self.source_functions.as_ref().map_or(0, |all| (all.push(function) as u64) << u32::BITS)
    }

    pub(crate) fn is_marker(&self) -> bool {
        self.kind == CodeKind::Incomplete
    }

    pub(crate) fn is_jit(&self) -> bool {
        self.name.starts_with("[JIT] ")
    }

    /// The id of the BPF program that this function belongs to.
    pub fn program(&self) -> Option<u32> {
        self.function.as_ref()?.program.get().copied()
    }
}

#[derive(Debug, Clone)]
pub struct Location {
    pub module: Arc<Module>,
    /// The offset in the file for a user binary. In a source file, the number of a function and
    /// then a line, in 32 bits each. Else the address.
    pub offset: u64,
    /// It is where a call returns to, so the cost belongs to the instruction before.
    pub is_return: bool,
}

impl Location {
    /// The function in a source file, and the line if that is known.
    pub(crate) fn in_source(&self) -> Option<(&SourceFunction, Option<u32>)> {
        let function = self.module.source_function(self.offset)?;
        Some((function, Some(self.offset as u32).filter(|&line| line > 0)))
    }

    /// It stands for an interpreter's global lock.
    pub(crate) fn is_global_lock(&self) -> bool {
        self.in_source().is_some_and(|(it, _)| it.first_line == 0 && *it.name == *GLOBAL_LOCK)
    }

    /// An offset inside the instruction that the cost belongs to.
    pub fn instruction(&self) -> u64 {
        // A retpoline enters a program by returning to its first byte.
        let first = self.module.function.as_ref().map_or(0, |function| function.address);
        self.offset.saturating_sub((self.is_return && self.offset != first).into())
    }
}

/// Threads hand these out as they come, so they have no order that a view may follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LocationId(pub(crate) u32);

impl LocationId {
    /// Ids count up from 0, so a vector can hold something for each.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The slot for `index`, in a vector that grows as ids appear.
#[inline]
pub fn slot<T: Default>(slots: &mut Vec<T>, index: usize) -> &mut T {
    if index >= slots.len() {
        slots.resize_with(index + 1, T::default);
    }
    &mut slots[index]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_return_to_a_programs_first_byte_stays_in_the_program() {
        let function = Some(BpfFunction { address: 0x1000, len: 64, program: OnceLock::new() });
        let (name, path) = ("bpf_prog".into(), "bpf_prog".into());
        let module = Arc::new(Module {
            kind: CodeKind::Bpf,
            name,
            path,
            image: None,
            function,
            source_functions: None,
        });
        let returned_to = |offset| Location { module: module.clone(), offset, is_return: true };
        assert_eq!([0x1000, 0x1005].map(|at| returned_to(at).instruction()), [0x1000, 0x1004]);
    }
}
