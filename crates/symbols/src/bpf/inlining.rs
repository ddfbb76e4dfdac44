//! Finds a recorded program's line records in an object file, which has the inlined functions.
//!
//! The verifier adds and removes instructions, so their offsets in the object say nothing. It
//! keeps the line records in order, though, and drops only those of dead code.

use perfdata::bpf_code::LineInfo;
use perfdata::extension::{BpfLine, BpfProgram, Notice, NoticeCode};

use super::names::BtfNames;
use super::object::{BpfObject, LineKey, ObjectLine};
use crate::SourceFrame;

pub(super) enum Inlining {
    /// No object has a function with the program's name.
    NoObject,
    /// This object has one, with other lines.
    Differs(usize),
    /// For each of the program's lines, the object's. `None` where dead code hides which it is.
    Found { object: usize, lines: Vec<Option<usize>> },
    /// The recording has the frames of each line.
    Stored(Vec<Vec<SourceFrame>>),
}

impl Inlining {
    pub fn find(program: &BpfProgram, names: &BtfNames, objects: &[BpfObject]) -> Self {
        let main = program.functions.first().and_then(|main| names.of_type(main.type_id));
        let mut outcome = Self::NoObject;
        for (index, object) in objects.iter().enumerate() {
            if main.as_ref().is_some_and(|main| object.functions.contains_key(main)) {
                match align_program(program, names, object) {
                    Some(lines) => return Self::Found { object: index, lines },
                    None => outcome = Self::Differs(index),
                }
            }
        }
        program.inlined.as_ref().map_or(outcome, |it| Self::Stored(super::stored::unpack(it)))
    }

    /// What is inlined at one of the program's lines, innermost first. Empty if that is not known.
    pub fn frames<'a>(&'a self, objects: &'a [BpfObject], line: usize) -> &'a [SourceFrame] {
        match self {
            Self::Found { object, lines } => {
                lines[line].map_or(&[], |line| &objects[*object].lines[line].frames)
            }
            Self::Stored(lines) => lines.get(line).map_or(&[], Vec::as_slice),
            _ => &[],
        }
    }
}

fn align_program(
    program: &BpfProgram,
    names: &BtfNames,
    object: &BpfObject,
) -> Option<Vec<Option<usize>>> {
    let mut aligned = Vec::with_capacity(program.lines.len());
    let mut compiled = Vec::new();
    for (index, function) in program.functions.iter().enumerate() {
        let end = program.functions.get(index + 1).map_or(u32::MAX, |next| next.instruction);
        let own = program.lines[aligned.len()..].iter().take_while(|line| line.instruction < end);
        let recorded: Vec<_> = (own.clone().filter(|line| !is_added(line)))
            .map(|line| LineKey {
                line_and_column: line.line_and_column,
                text: names.string(line.text),
            })
            .collect();
        let range = object.functions.get(&names.of_type(function.type_id)?)?;
        let mut found = align(&recorded, &object.lines[range.clone()])?.into_iter();
        compiled.extend(&object.lines[range.clone()]);
        let place = |line| if is_added(line) { None } else { Some(range.start + found.next()??) };
        aligned.extend(own.map(place));
    }
    // The text of dead code stays in the BTF, which tells it from a line that was added since.
    let known = names.all_strings();
    let mut texts = compiled.iter().filter_map(|line| line.key.text.as_deref());
    // Of another's program, only the lines that were compiled are kept.
    let is_same_build = program.for_samples || texts.all(|text| known.contains(text));
    (is_same_build && aligned.len() == program.lines.len()).then_some(aligned)
}

fn is_added(line: &BpfLine) -> bool {
    line.line_and_column == LineInfo::ADDED
}

/// Places `recorded` in `compiled` as a subsequence, once as early and once as late as it goes.
/// A record is known if every place between the two has the same frames.
fn align(recorded: &[LineKey], compiled: &[ObjectLine]) -> Option<Vec<Option<usize>>> {
    let (mut forward, mut backward) = (0..compiled.len(), (0..compiled.len()).rev());
    let earliest = recorded.iter().map(|key| forward.find(|&at| compiled[at].key == *key));
    let earliest: Vec<usize> = earliest.collect::<Option<_>>()?;
    let latest = recorded.iter().rev().map(|key| backward.find(|&at| compiled[at].key == *key));
    let latest: Vec<usize> = latest.collect::<Option<_>>()?;

    let certain = |(first, last): (usize, usize)| {
        let chosen = &compiled[first];
        let mut rivals = compiled[first..=last].iter().filter(|rival| rival.key == chosen.key);
        rivals.all(|rival| rival.frames == chosen.frames).then_some(first)
    };
    Some(earliest.into_iter().zip(latest.into_iter().rev()).map(certain).collect())
}

pub(super) fn notices(objects: &[BpfObject], programs: &[(&BpfProgram, &Inlining)]) -> Vec<Notice> {
    let mut notices = Vec::new();
    for (index, object) in objects.iter().enumerate() {
        let (mut differing, mut uncertain, mut used) = (Vec::new(), Vec::new(), false);
        for (program, inlining) in programs {
            match inlining {
                Inlining::Differs(object) if *object == index => differing.push(&*program.name),
                Inlining::Found { object, lines } if *object == index => {
                    used = true;
                    let mut lines = lines.iter().zip(&program.lines);
                    let is_uncertain =
                        lines.any(|(found, line)| found.is_none() && !is_added(line));
                    uncertain.extend(is_uncertain.then_some(&*program.name));
                }
                _ => {}
            }
        }
        let path = object.path.display();
        if !differing.is_empty() {
            let text = format!(
                "{path} is not the build of {} that was recorded, so it adds no inlined functions; \
                 name the object that was loaded",
                list(differing)
            );
            notices.push(Notice::warning(NoticeCode::BpfObjectDiffers, text));
        } else if !used {
            let text = format!(
                "{path} holds none of the sampled BPF programs, so it adds no inlined functions"
            );
            notices.push(Notice::warning(NoticeCode::BpfObjectUnused, text));
        }
        if !uncertain.is_empty() {
            let text = format!(
                "the verifier removed dead code from {}, which hides where some lines were \
                 inlined; those lines count for the function that holds them",
                list(uncertain)
            );
            notices.push(Notice::note(NoticeCode::BpfInliningUncertain, text));
        }
    }
    notices
}

fn list(mut names: Vec<&str>) -> String {
    names.sort_unstable();
    names.dedup();
    names.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(line: u32) -> LineKey {
        LineKey { line_and_column: line << 10, text: None }
    }

    fn compiled(lines: &[(u32, &str)]) -> Vec<ObjectLine> {
        let frame = |function: &str| SourceFrame {
            function: Some(function.into()),
            file: None,
            line: None,
            text: None,
        };
        let line = |&(line, caller)| ObjectLine { key: key(line), frames: vec![frame(caller)] };
        lines.iter().map(line).collect()
    }

    #[test]
    fn neighbours_tell_two_inlined_copies_apart() {
        let object = compiled(&[(1, "main"), (9, "first"), (2, "main"), (9, "second")]);
        assert_eq!(align(&[key(2), key(9)], &object), Some(vec![Some(2), Some(3)]));
    }

    #[test]
    fn a_copy_that_could_be_either_is_not_guessed() {
        let object = compiled(&[(1, "main"), (9, "first"), (9, "second")]);
        assert_eq!(align(&[key(1), key(9)], &object), Some(vec![Some(0), None]));
    }

    #[test]
    fn other_lines_do_not_match() {
        assert_eq!(align(&[key(2), key(1)], &compiled(&[(1, "main"), (2, "main")])), None);
    }
}
