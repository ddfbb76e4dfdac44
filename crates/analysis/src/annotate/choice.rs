//! What to annotate: a native function, a BPF program, or one function of a program.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Annotation, Costs, Subject, bpf};
use crate::{CodeKind, LocationId, Recording, programs};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Choice {
    pub subject: Subject,
    /// One function of a BPF program. `None` is all of the subject.
    pub function: Option<Arc<str>>,
}

impl Choice {
    /// The function at a location. `None` if it has no symbol.
    pub fn at(recording: &Recording, location: LocationId) -> Option<Self> {
        let subject = Subject::at(recording, location)?;
        let module = &recording.location(location).module;
        let code = module.program().zip(module.function.as_ref().map(|code| code.address));
        let function = code.and_then(|(id, address)| {
            let functions = &recording.names.bpf.program(id)?.functions;
            let index = functions.iter().position(|function| function.address == address)?;
            Some(bpf::function_name(recording, id, index))
        });
        Some(Self { subject, function })
    }

    pub fn name(&self) -> &Arc<str> {
        self.function.as_ref().unwrap_or(&self.subject.name)
    }
}

impl From<Subject> for Choice {
    fn from(subject: Subject) -> Self {
        Self { subject, function: None }
    }
}

impl Costs {
    /// Everything that is called `name`, the hottest first. A program without samples is found
    /// only if nothing sampled has the name.
    pub fn find(&self, recording: &Recording, name: &str) -> Vec<Choice> {
        let mut ids: Vec<u32> = recording.names.bpf.programs().map(|program| program.id).collect();
        ids.sort_unstable();
        let mut loaded = Vec::new();
        for choice in ids.into_iter().filter_map(|id| find_in_program(recording, id, name)) {
            if !loaded.contains(&choice) {
                loaded.push(choice);
            }
        }
        let sampled = self.subjects().into_iter().filter_map(|(subject, _)| {
            let in_program = loaded.iter().find(|choice| choice.subject == *subject).cloned();
            in_program.or_else(|| (*subject.name == *name).then(|| subject.clone().into()))
        });
        let sampled: Vec<Choice> = sampled.collect();
        if sampled.is_empty() { loaded } else { sampled }
    }

    /// The sampled programs that a function was inlined into, which only their objects can tell.
    pub fn find_inlined(&self, recording: &Recording, name: &str) -> Vec<Choice> {
        let programs = self.subjects().into_iter().filter(|(it, _)| it.kind == CodeKind::Bpf);
        let holds_it = |subject: &Subject| {
            let mut sites = self.sites[subject].keys();
            sites.any(|&at| recording.frames(at).iter().any(|it| it.inlined && it.name() == name))
        };
        programs.filter(|(it, _)| holds_it(it)).map(|(it, _)| it.clone().into()).collect()
    }

    /// A whole program is followed by the sampled programs that its tail calls can lead to.
    pub fn annotate_choice(&self, recording: &Recording, choice: &Choice) -> Vec<Annotation> {
        let mut first = self.annotate(recording, &choice.subject);
        if let Some(name) = choice.function.as_ref().filter(|_| !first.functions.is_empty()) {
            first.functions.retain(|function| function.name == *name);
            first.cost = first.functions.iter().map(|function| function.cost).sum();
            return vec![first];
        }
        let ids = first.program.as_ref().map_or(&[][..], |program| &program.ids);
        let mut targets = FxHashSet::default();
        for id in programs::reachable(recording, ids) {
            targets.insert(Subject::of_program(recording, id));
        }
        let subjects = self.subjects().into_iter().map(|(subject, _)| subject);
        let others = subjects.filter(|it| **it != choice.subject && targets.contains(it));
        std::iter::once(first).chain(others.map(|it| self.annotate(recording, it))).collect()
    }
}

/// `name` may be as in the source, as the kernel cuts it, or as perf shows it.
fn find_in_program(recording: &Recording, id: u32, name: &str) -> Option<Choice> {
    let subject = Subject::of_program(recording, id);
    let plain = crate::frame::without_tag(name).unwrap_or(name);
    let known = programs::without_tag(&subject.name);
    let is_cut = |it: &str| it.len() == programs::KERNEL_NAME_LEN;
    let lacks_whole_name = is_cut(known) && recording.names.bpf.function_name(id, 0).is_none();
    let fits = *subject.name == *plain
        || is_cut(plain) && known.starts_with(plain)
        || lacks_whole_name && !plain.contains('#') && plain.starts_with(known);
    if fits {
        // Where only the tag tells programs apart, perf's symbol chooses by it.
        let tag = u64::from_be_bytes(
            recording.names.bpf.program(id)?.functions.first().map_or([0; 8], |it| it.tag),
        );
        if known != &*subject.name && plain != name && !name.contains(&format!("{tag:016x}")) {
            return None;
        }
        return Some(subject.into());
    }
    let count = recording.names.bpf.program(id)?.functions.len();
    let mut functions = (1..count).map(|index| bpf::function_name(recording, id, index));
    let function = Some(functions.find(|function| **function == *plain)?);
    Some(Choice { subject, function })
}
