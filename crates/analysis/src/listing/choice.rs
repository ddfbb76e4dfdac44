//! What to list: a native function, a BPF program, or one function of a program.

use rustc_hash::FxHashSet;

use super::{CodeCosts, Listing};
use crate::function::Function;
use crate::{CodeKind, Recording, programs};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Choice {
    /// A real one.
    pub function: Function,
    /// The rest of its BPF program is wanted too.
    is_whole: bool,
}

impl Choice {
    pub fn only(function: Function) -> Self {
        Self { is_whole: function.kind != CodeKind::Bpf, function }
    }

    pub fn whole(function: &Function) -> Self {
        Self { function: function.whole(), is_whole: true }
    }

    /// In the order of their loads, with or without samples.
    pub fn of_all_programs(recording: &Recording) -> Vec<Self> {
        let mut ids: Vec<u32> = recording.names.bpf.programs().map(|program| program.id).collect();
        ids.sort_unstable();
        ids.into_iter().map(|id| Self::whole(&Function::in_program(recording, id, 0))).collect()
    }
}

impl CodeCosts {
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
            let in_program =
                loaded.iter().find(|choice| choice.function.whole() == *subject).cloned();
            in_program.or_else(|| (subject.name() == name).then(|| Choice::whole(subject)))
        });
        let sampled: Vec<Choice> = sampled.collect();
        if sampled.is_empty() { loaded } else { sampled }
    }

    /// The sampled programs that a function was inlined into, which only their objects can tell.
    pub fn find_inlined(&self, recording: &Recording, name: &str) -> Vec<Choice> {
        let programs = self.subjects().into_iter().filter(|(it, _)| it.kind == CodeKind::Bpf);
        let holds_it = |subject: &Function| {
            let mut sites = self.sites[subject].keys();
            sites.any(|&at| recording.frames(at).iter().any(|it| it.inlined && it.name() == name))
        };
        programs.filter(|(it, _)| holds_it(it)).map(|(it, _)| Choice::whole(it)).collect()
    }

    /// A whole program is followed by the sampled programs that its tail calls can lead to.
    pub fn listings(&self, recording: &Recording, choice: &Choice) -> Vec<Listing> {
        let subject = choice.function.whole();
        let mut first = self.listing(recording, &subject);
        if !choice.is_whole && !first.functions.is_empty() {
            first.functions.retain(|function| *function.name == *choice.function.name());
            first.cost = first.functions.iter().map(|function| function.cost).sum();
            return vec![first];
        }
        let ids = first.program.as_ref().map_or(&[][..], |program| &program.ids);
        let mut targets = FxHashSet::default();
        for id in programs::reachable(recording, ids) {
            targets.insert(Function::in_program(recording, id, 0));
        }
        let subjects = self.subjects().into_iter().map(|(subject, _)| subject);
        let others = subjects.filter(|it| **it != subject && targets.contains(it));
        std::iter::once(first).chain(others.map(|it| self.listing(recording, it))).collect()
    }
}

/// `name` may be as in the source, as the kernel cuts it, or as perf shows it.
fn find_in_program(recording: &Recording, id: u32, name: &str) -> Option<Choice> {
    let subject = Function::in_program(recording, id, 0);
    let plain = crate::frame::tag_and_name(name).map_or(name, |(_, name)| name);
    let known = programs::without_tag(subject.name());
    let is_cut = |it: &str| it.len() == programs::KERNEL_NAME_LEN;
    let lacks_whole_name = is_cut(known) && recording.names.bpf.function_name(id, 0).is_none();
    let fits = subject.name() == plain
        || is_cut(plain) && known.starts_with(plain)
        || lacks_whole_name && !plain.contains('#') && plain.starts_with(known);
    if fits {
        // Where only the tag tells programs apart, perf's symbol chooses by it.
        let tag = u64::from_be_bytes(
            recording.names.bpf.program(id)?.functions.first().map_or([0; 8], |it| it.tag),
        );
        if known != subject.name() && plain != name && !name.contains(&format!("{tag:016x}")) {
            return None;
        }
        return Some(Choice::whole(&subject));
    }
    let count = recording.names.bpf.program(id)?.functions.len();
    let mut functions = (1..count).map(|index| Function::in_program(recording, id, index));
    functions.find(|function| function.name() == plain).map(Choice::only)
}
