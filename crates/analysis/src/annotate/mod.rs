//! The cost of each source line and instruction of a function or a BPF program.
//!
//! [`Costs::gather`] sums a profile once, and [`Costs::annotate`] then lays out any [`Subject`].

mod bpf;
mod choice;
mod lines;
mod native;
mod source;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use choice::Choice;
use rustc_hash::FxHashMap;
use symbols::ImageId;

use crate::programs::{self, MapAccess, TailCall};
use crate::{CodeKind, Context, Cost, LocationId, Notice, NoticeCode, Profile, Recording};

/// A BPF program with all its copies, or a native function. It stays valid when a live view
/// forgets its history.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Subject {
    pub name: Arc<str>,
    pub kind: CodeKind,
    place: Place,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Place {
    /// Copies have the same tag, which is a hash of their instructions. `None` if it was not saved.
    Program {
        tag: Option<[u8; 8]>,
    },
    Function {
        dso: Arc<str>,
        image: Option<ImageId>,
        start: u64,
        len: u64,
    },
}

impl Subject {
    /// The program or function at a location. `None` if it has no symbol.
    pub fn at(recording: &Recording, location: LocationId) -> Option<Self> {
        let module = recording.location(location).module.clone();
        if module.kind == CodeKind::Bpf {
            if let Some(id) =
                module.program().filter(|&id| recording.names.bpf.program(id).is_some())
            {
                return Some(Self::of_program(recording, id));
            }
            let name = programs::name_at(recording, location);
            return Some(Self { name, kind: module.kind, place: Place::Program { tag: None } });
        }
        let symbols::Symbol { name, start, len } = recording.symbol(location)?.clone();
        let place = Place::Function { dso: module.name.clone(), image: module.image, start, len };
        Some(Self { name, kind: module.kind, place })
    }

    pub fn of_program(recording: &Recording, id: u32) -> Self {
        let saved = recording.names.bpf.program(id).filter(|program| !program.code.is_empty());
        let place = Place::Program { tag: saved.map(|program| program.tag) };
        Self { name: programs::name(recording, id), kind: CodeKind::Bpf, place }
    }

    /// The binary of a native function.
    pub fn dso(&self) -> Option<&Arc<str>> {
        match &self.place {
            Place::Function { dso, .. } => Some(dso),
            Place::Program { .. } => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Annotation {
    pub subject: Subject,
    /// `None` for native code.
    pub program: Option<Program>,
    pub cost: Cost,
    /// A program's main function comes first. Empty if the code is not to be had; a notice says why.
    pub functions: Vec<Function>,
    pub notices: Vec<Notice>,
}

#[derive(Debug, Clone)]
pub struct Program {
    /// Such as `xdp`.
    pub kind: &'static str,
    pub tag: [u8; 8],
    /// Of every copy that was loaded, sampled or not.
    pub ids: Vec<u32>,
    pub tail_calls: BTreeSet<TailCall>,
}

#[derive(Debug, Clone)]
pub struct Function {
    pub name: Arc<str>,
    pub cost: Cost,
    /// In the order of the source, the function's own file first.
    pub lines: Vec<Line>,
}

/// A line of the source. Instructions that have none are gathered in one whose fields are `None`.
#[derive(Debug, Clone, Default)]
pub struct Line {
    pub file: Option<Arc<str>>,
    /// 0 for code that the compiler made up.
    pub line: Option<u32>,
    pub text: Option<Arc<str>>,
    /// The inlined function that the line is in, if DWARF tells.
    pub inlined: Option<Arc<str>>,
    pub cost: Cost,
    /// By address. They need not be next to each other.
    pub instructions: Vec<Instruction>,
}

impl Line {
    /// The map operations of its instructions, each once.
    pub fn maps(&self) -> Vec<&MapAccess> {
        let mut maps: Vec<_> = self.instructions.iter().filter_map(|it| it.map.as_ref()).collect();
        maps.sort();
        maps.dedup();
        maps
    }
}

#[derive(Debug, Clone)]
pub struct Instruction {
    /// Bytes from the start of the function.
    pub offset: u64,
    /// With the name of its target, if it has one.
    pub text: String,
    /// The function that it calls or jumps to.
    pub callee: Option<Arc<str>>,
    /// The offset that it jumps to within the function.
    pub jump: Option<u64>,
    /// On the call, or on the first instruction of an operation that the verifier inlined.
    pub map: Option<MapAccess>,
    pub cost: Cost,
}

type Sites = FxHashMap<LocationId, Cost>;

/// Some events of a profile, summed by subject and by location in it.
pub struct Costs {
    sites: FxHashMap<Subject, Sites>,
}

impl Costs {
    pub fn gather(recording: &Recording, profile: &Profile, events: &[usize]) -> Self {
        let mut subjects = FxHashMap::<Subject, usize>::default();
        // Also whether an interrupt enters there.
        let mut subject_at = FxHashMap::<LocationId, (Option<usize>, bool)>::default();
        let mut sites = Vec::<Sites>::new();
        let mut seen = Vec::new();
        for row in profile.rows.iter().filter(|row| events.contains(&row.event.into())) {
            let stack = profile.stack(row.stack);
            let charged_program = programs::innermost(recording, stack);
            seen.clear();
            for (depth, &location) in stack.iter().enumerate() {
                let is_bpf = recording.location(location).module.kind == CodeKind::Bpf;
                if is_bpf && charged_program != Some(depth) {
                    continue;
                }
                let (subject, is_interrupt) = *subject_at.entry(location).or_insert_with(|| {
                    let next = subjects.len();
                    let subject = Subject::at(recording, location);
                    let number = subject.map(|subject| *subjects.entry(subject).or_insert(next));
                    (number, Context::of(recording, &[location]) == Context::Irq)
                });
                // A recursive function is charged once, where it was last entered.
                if let Some(subject) = subject.filter(|subject| !seen.contains(subject)) {
                    seen.push(subject);
                    let cost =
                        crate::location::slot(&mut sites, subject).entry(location).or_default();
                    let part = if depth == 0 { &mut cost.own } else { &mut cost.called };
                    part.add(row.samples, row.period);
                }
                // The code that was interrupted called none of this.
                if is_interrupt {
                    break;
                }
            }
        }
        let take = |(subject, index): (_, usize)| (subject, std::mem::take(&mut sites[index]));
        Self { sites: subjects.into_iter().map(take).collect() }
    }

    /// Every sampled subject, the hottest first. A program's helpers count for it, but what a
    /// native function calls does not, or `main` would always win.
    pub fn subjects(&self) -> Vec<(&Subject, Cost)> {
        let mut subjects: Vec<(&Subject, Cost)> =
            self.sites.iter().map(|(it, sites)| (it, sites.values().copied().sum())).collect();
        subjects.sort_by_key(|&(subject, cost)| {
            let heat = if subject.kind == CodeKind::Bpf { cost.total() } else { cost.own };
            (std::cmp::Reverse((heat.period, cost.total().period)), &subject.name, subject.dso())
        });
        subjects
    }

    pub fn annotate(&self, recording: &Recording, subject: &Subject) -> Annotation {
        let no_sites = Sites::default();
        let sites = self.sites.get(subject).unwrap_or(&no_sites);
        let mut annotation = Annotation {
            subject: subject.clone(),
            program: None,
            cost: sites.values().copied().sum(),
            functions: Vec::new(),
            notices: Vec::new(),
        };
        let Some(architecture) = programs::architecture(recording) else {
            let text = "the recording is not of x86-64 or arm64, so its code cannot be shown; \
                        `report --sort srcline` gives its lines";
            annotation.notices.push(Notice::note(NoticeCode::NoCode, text));
            return annotation;
        };
        match subject.place {
            Place::Program { .. } => bpf::fill(&mut annotation, recording, architecture, sites),
            Place::Function { .. } => native::fill(&mut annotation, recording, architecture, sites),
        }
        annotation
    }
}
