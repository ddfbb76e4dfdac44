//! Sums a profile by the code that it was in, and by the location there.

use rustc_hash::FxHashMap;

use super::parts::{Listing, Sites};
use super::{bpf, interpreted, native};
use crate::function::{Code, Function};
use crate::{
    CodeKind, Context, Cost, LocationId, Notice, NoticeCode, NoticeSubject, Numbering, Recording,
    Selected, programs, slot,
};

/// A subject is a native function, or the main function of a BPF program, which stands for all of it.
pub struct CodeCosts {
    pub(super) sites: FxHashMap<Function, Sites>,
}

impl CodeCosts {
    pub fn gather(selected: &Selected) -> Self {
        let recording = selected.recording;
        let mut subjects = Numbering::<Function>::default();
        // Also whether an interrupt enters there.
        let mut subject_at = FxHashMap::<LocationId, (Option<u32>, bool)>::default();
        let mut sites = Vec::<Sites>::new();
        let mut seen = Vec::new();
        for (row, stack) in selected.rows() {
            let charged_program = programs::innermost(recording, stack);
            seen.clear();
            for (depth, &location) in stack.iter().enumerate() {
                let is_bpf = recording.location(location).module.kind == CodeKind::Bpf;
                if is_bpf && charged_program != Some(depth) {
                    continue;
                }
                let (subject, is_interrupt) = *subject_at.entry(location).or_insert_with(|| {
                    let subject = Function::real(recording, location).whole();
                    let number = subject.symbol.is_some().then(|| subjects.index_of(&subject));
                    (number, Context::of(recording, &[location]) == Context::Irq)
                });
                // A recursive function is charged once, where it was last entered.
                if let Some(subject) = subject.filter(|subject| !seen.contains(subject)) {
                    seen.push(subject);
                    *slot(&mut sites, subject as usize).entry(location).or_default() +=
                        Cost::at_depth(row, depth);
                }
                // The code that was interrupted called none of this.
                if is_interrupt {
                    break;
                }
            }
        }
        Self { sites: subjects.values.into_iter().zip(sites).collect() }
    }

    /// Every sampled subject, the hottest first. A program's helpers count for it, but what a
    /// native function calls does not, or `main` would always win.
    pub fn subjects(&self) -> Vec<(&Function, Cost)> {
        let mut subjects: Vec<(&Function, Cost)> =
            self.sites.iter().map(|(it, sites)| (it, sites.values().copied().sum())).collect();
        subjects.sort_by_key(|&(subject, cost)| {
            let heat = if subject.kind == CodeKind::Bpf { cost.total() } else { cost.own };
            (std::cmp::Reverse((heat.period, cost.total().period)), subject)
        });
        subjects
    }

    pub fn listing(&self, recording: &Recording, subject: &Function) -> Listing {
        let no_sites = Sites::default();
        let sites = self.sites.get(subject).unwrap_or(&no_sites);
        let mut listing = Listing {
            subject: subject.clone(),
            program: None,
            cost: sites.values().copied().sum(),
            functions: Vec::new(),
            notices: Vec::new(),
        };
        let Some(architecture) = programs::architecture(recording) else {
            let text = "the recording is not of x86-64 or arm64, so its code cannot be shown; \
                        `report --sort srcline` gives its lines";
            listing.notices.push(Notice::note(NoticeCode::NoCode, text));
            return listing;
        };
        let about = match subject.kind {
            CodeKind::Bpf => {
                bpf::fill(&mut listing, recording, architecture, sites);
                NoticeSubject::Programs(vec![subject.owner.to_string()])
            }
            CodeKind::Interpreted => {
                let Code::Source { file, first_line } = &subject.code else { return listing };
                interpreted::fill(&mut listing, recording, sites, (file, *first_line));
                NoticeSubject::Binaries(vec![file.to_string()])
            }
            CodeKind::Incomplete => return listing,
            CodeKind::User | CodeKind::Kernel => {
                let path = sites.keys().map(|&at| &recording.location(at).module.path).min();
                let path = path.unwrap_or(&subject.owner);
                native::fill(&mut listing, recording, architecture, sites, path);
                NoticeSubject::Binaries(vec![path.to_string()])
            }
        };
        listing.notices.iter_mut().for_each(|notice| notice.subject = about.clone());
        listing
    }
}
