//! Recorded BPF programs: their names, source lines and the maps that their calls use.

mod calls;
mod dataflow;
mod inlining;
mod names;
mod object;
mod stored;
mod text;
mod translated;
mod value;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use perfdata::btf::MapDefinition;
use perfdata::exact::ExactRecording;
use perfdata::extension::{BpfBtf, BpfLine, BpfProgram, Notice};
use rustc_hash::FxHashMap;

pub use self::calls::{CallSites, MapUse, function_code};
use self::inlining::Inlining;
use self::names::BtfNames;
use self::object::BpfObject;
pub use self::text::instruction_text;
pub use self::value::MapRef;
use crate::SourceFrame;

/// How the text of line 0 starts, which is code that belongs to no line of the source.
pub const COMPILER_GENERATED: &str = "compiler-generated";

/// A `--bpf-object` file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the BPF object {}: {problem}", path.display())]
pub struct Error {
    path: PathBuf,
    problem: object::Unusable,
}

/// The BPF programs of one recording, by id.
#[derive(Default)]
pub struct BpfImages {
    images: FxHashMap<u32, ProgramImage>,
    names: FxHashMap<u32, BtfNames>,
    objects: Vec<BpfObject>,
}

struct ProgramImage {
    program: BpfProgram,
    /// Indices into the program's lines, in the order of their addresses.
    by_address: Vec<u32>,
    /// Worked out when first needed.
    inlining: OnceLock<Inlining>,
}

impl BpfImages {
    /// `objects` are the files that programs were loaded from. Their DWARF adds inlined functions.
    pub fn new(objects: &[PathBuf]) -> Result<Self, Error> {
        let read = |path: &PathBuf| {
            BpfObject::read(path).map_err(|problem| Error { path: path.clone(), problem })
        };
        Ok(Self { objects: objects.iter().map(read).collect::<Result<_, _>>()?, ..Self::default() })
    }

    /// Names the programs of a recording that is being made, and stores in it what is inlined in
    /// them. Objects without DWARF are passed over.
    pub fn complete(recording: &mut ExactRecording, objects: &[PathBuf]) -> Self {
        let objects = objects.iter().filter_map(|path| BpfObject::read(path).ok()).collect();
        let mut images = Self { objects, ..Self::default() };
        recording.btfs().into_iter().for_each(|btf| images.add_btf(btf));
        for program in recording.programs_mut() {
            if let Some(names) = images.names.get(&program.btf_id)
                && let found @ Inlining::Found { .. } =
                    Inlining::find(program, names, &images.objects)
            {
                let lines = (0..program.lines.len()).map(|at| found.frames(&images.objects, at));
                program.inlined = Some(stored::pack(lines));
            }
            images.add_program(program.clone());
        }
        images
    }

    pub fn add_program(&mut self, program: BpfProgram) {
        let mut by_address: Vec<u32> = (0..program.lines.len() as u32).collect();
        by_address.sort_by_key(|&index| program.lines[index as usize].address);
        self.images
            .insert(program.id, ProgramImage { program, by_address, inlining: OnceLock::new() });
    }

    pub fn add_btf(&mut self, btf: BpfBtf) {
        self.names.insert(btf.id, BtfNames::new(btf.data));
    }

    /// Frees a program. A BTF goes with its last program.
    pub fn forget(&mut self, id: u32) {
        let Some(gone) = self.images.remove(&id) else { return };
        if self.programs().all(|program| program.btf_id != gone.program.btf_id) {
            self.names.remove(&gone.program.btf_id);
        }
    }

    pub fn program(&self, id: u32) -> Option<&BpfProgram> {
        self.images.get(&id).map(|image| &image.program)
    }

    /// In no particular order.
    pub fn programs(&self) -> impl Iterator<Item = &BpfProgram> {
        self.images.values().map(|image| &image.program)
    }

    /// The program's whole name. The kernel's own copy stops at 15 characters.
    pub fn name(&self, id: u32) -> Option<Arc<str>> {
        self.function_name(id, 0).or_else(|| {
            let name = &self.program(id)?.name;
            (!name.is_empty()).then(|| name.as_str().into())
        })
    }

    /// The name that BTF gives to one of a program's functions.
    pub fn function_name(&self, id: u32, function: usize) -> Option<Arc<str>> {
        let program = &self.images.get(&id)?.program;
        self.names.get(&program.btf_id)?.of_type(program.functions.get(function)?.type_id)
    }

    /// The maps that a program's source declares.
    pub fn declared_maps(&self, id: u32) -> &[MapDefinition] {
        let names = self.images.get(&id).and_then(|it| self.names.get(&it.program.btf_id));
        names.map_or(&[], |names| names.maps())
    }

    /// The source of a run-time address: inlined functions first, the real function last. Empty
    /// without line information.
    pub fn source(&self, id: u32, address: u64) -> Vec<SourceFrame> {
        self.try_source(id, address).unwrap_or_default()
    }

    fn try_source(&self, id: u32, address: u64) -> Option<Vec<SourceFrame>> {
        let image = self.images.get(&id)?;
        let names = self.names.get(&image.program.btf_id)?;
        let (function, index) = image.locate(address)?;
        let program = &image.program;
        let line = program.lines[index];
        let mut innermost = SourceFrame {
            function: names.of_type(program.functions[function].type_id),
            file: names.string(line.file),
            line: Some(line.line()),
            text: names.string(line.text),
        };
        if line.line() == 0 {
            innermost.text = Some(describe_line_zero(&program.lines, index).into());
        }
        let inlining = image.inlining.get_or_init(|| Inlining::find(program, names, &self.objects));
        let Some((inlined, callers)) = inlining.frames(&self.objects, index).split_first() else {
            return Some(vec![innermost]);
        };
        let real_function = innermost.function.clone();
        innermost.function.clone_from(&inlined.function);
        let mut frames: Vec<_> = std::iter::once(innermost).chain(callers.to_vec()).collect();
        frames.last_mut()?.function = real_function;
        Some(frames)
    }

    /// What is to be said about the `--bpf-object` files, given the programs resolved so far.
    pub fn notices(&self) -> Vec<Notice> {
        let resolved =
            self.images.values().filter_map(|image| Some((&image.program, image.inlining.get()?)));
        inlining::notices(&self.objects, &resolved.collect::<Vec<_>>())
    }
}

impl ProgramImage {
    /// The indices of the function and of the line that hold an address.
    fn locate(&self, address: u64) -> Option<(usize, usize)> {
        let BpfProgram { functions, lines, .. } = &self.program;
        let function = functions
            .iter()
            .position(|function| address.wrapping_sub(function.address) < function.len.into())?;
        let after = self.by_address.partition_point(|&at| lines[at as usize].address <= address);
        let index = self.by_address[after.checked_sub(1)?] as usize;
        (lines[index].address >= functions[function].address).then_some((function, index))
    }
}

/// Names the closest real line of the same file, since line 0 says nothing of where it is.
fn describe_line_zero(lines: &[BpfLine], index: usize) -> String {
    const REACH: usize = 16;
    let neighbours = (1..=REACH).flat_map(|step| [index.checked_sub(step), Some(index + step)]);
    let mut neighbours = neighbours.filter_map(|at| lines.get(at?));
    match neighbours.find(|near| near.line() != 0 && near.file == lines[index].file) {
        Some(near) => format!("{COMPILER_GENERATED}, near line {}", near.line()),
        None => COMPILER_GENERATED.to_owned(),
    }
}
