//! What makes two frames the same function.

use std::sync::Arc;

use crate::{CodeKind, Frame, LocationId, Recording, UNKNOWN, programs};

/// It is the same in every profile of a recording, and holds no id that a live view forgets.
///
/// Two static functions with one name are two. The copies of a BPF program are one, and so are the
/// places that a function was inlined at in one binary or program.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Function {
    /// As in the source. `None` stands for all the code of a binary that has no symbol.
    pub symbol: Option<Arc<str>>,
    /// The name of its binary, or of its BPF program.
    pub owner: Arc<str>,
    pub kind: CodeKind,
    pub inlined: bool,
    pub(crate) code: Code,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Code {
    /// The number of an image, and the start and the length of a real function in it.
    Native { image: u32, extent: Option<(u64, u64)> },
    /// Copies have the same tag, which is a hash of their instructions.
    Program { tag: Option<u64> },
    /// A function of an interpreted file.
    Source { file: Arc<str>, first_line: u32 },
    /// Code that is in no image and in no program, by its module's path.
    Missing(Arc<str>),
}

impl Function {
    /// `frame` is one of those at the location.
    pub fn of(recording: &Recording, at: LocationId, frame: &Frame) -> Self {
        let (module, Frame { symbol, inlined, .. }) = (&frame.module, frame.clone());
        match module.kind {
            CodeKind::Bpf if inlined => Self { symbol, inlined, ..Self::of_bpf(recording, frame) },
            CodeKind::Bpf => Self::of_bpf(recording, frame),
            kind @ CodeKind::Interpreted => {
                let first_line = recording.location(at).in_source().map_or(0, |it| it.0.first_line);
                let code = Code::Source { file: module.path.clone(), first_line };
                Self { symbol, owner: module.name.clone(), kind, inlined, code }
            }
            kind @ (CodeKind::User | CodeKind::Kernel | CodeKind::Incomplete) => {
                let extent = recording.symbol(at).filter(|_| !inlined).map(|it| (it.start, it.len));
                let code = match module.image {
                    Some(image) => Code::Native { image: image.0, extent },
                    None => Code::Missing(module.path.clone()),
                };
                Self { symbol, owner: module.name.clone(), kind, inlined, code }
            }
        }
    }

    /// The real function at a location. It reads no debug information.
    pub fn real(recording: &Recording, at: LocationId) -> Self {
        Self::of(recording, at, &recording.function(at))
    }

    /// One function of a BPF program. Index 0 is its main function, which has the program's name.
    pub fn in_program(recording: &Recording, id: u32, index: usize) -> Self {
        let (bpf, owner) = (&recording.names.bpf, programs::name(recording, id));
        let symbol = match index {
            0 => owner.clone(),
            _ => bpf.function_name(id, index).unwrap_or_else(|| format!("function {index}").into()),
        };
        let tag = bpf.program(id).map(|it| u64::from_be_bytes(it.tag));
        let code = Code::Program { tag };
        Self { symbol: Some(symbol), owner, kind: CodeKind::Bpf, inlined: false, code }
    }

    fn of_bpf(recording: &Recording, frame: &Frame) -> Self {
        let module = &frame.module;
        let (tag, name) = crate::frame::tag_and_name(&module.name).unzip();
        let name: Arc<str> = name.unwrap_or(&module.name).into();
        let Some(program) = module.program().and_then(|id| recording.names.bpf.program(id)) else {
            // A copy that was not saved still has its tag in the kernel's symbol.
            let code = tag.map_or(Code::Missing(module.path.clone()), |_| Code::Program { tag });
            let symbol = Some(name.clone());
            return Self { symbol, owner: name, kind: CodeKind::Bpf, inlined: false, code };
        };
        let address = module.function.as_ref().map(|code| code.address);
        match program.functions.iter().position(|it| Some(it.address) == address) {
            Some(index) => Self::in_program(recording, program.id, index),
            None => Self { symbol: Some(name), ..Self::in_program(recording, program.id, 0) },
        }
    }

    /// What is listed as a whole: its BPF program's main function, or else itself.
    pub fn whole(&self) -> Self {
        match self.kind {
            CodeKind::Bpf => {
                Self { symbol: Some(self.owner.clone()), inlined: false, ..self.clone() }
            }
            CodeKind::User | CodeKind::Kernel | CodeKind::Interpreted | CodeKind::Incomplete => {
                self.clone()
            }
        }
    }

    /// Whether [`super::FramePolicy::charged`] can choose it.
    pub fn has_own_cost(&self) -> bool {
        !self.inlined || self.kind == CodeKind::Bpf
    }

    pub fn name(&self) -> &str {
        self.symbol.as_deref().unwrap_or(UNKNOWN)
    }

    /// Its name in a stack. Code without a symbol is named after its binary, which keeps it apart
    /// from that of others.
    pub fn label(&self) -> Arc<str> {
        match &self.symbol {
            Some(symbol) => symbol.clone(),
            None if self.owner.starts_with('[') => self.owner.clone(),
            None => format!("[{}]", self.owner).into(),
        }
    }

    /// The name of its binary, unless it is BPF.
    pub fn dso(&self) -> Option<&Arc<str>> {
        (self.kind != CodeKind::Bpf).then_some(&self.owner)
    }
}
