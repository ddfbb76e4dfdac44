//! Annotates a function of a binary or of the kernel. DWARF has its lines, but not their text.

use symbols::disassemble::{Architecture, disassemble};

use super::lines::{self, Lines};
use super::{Annotation, Function, Place, Sites, source};
use crate::{CodeKind, Notice, NoticeCode, Recording};

/// A symbol that claims more is not a function.
const LONGEST_FUNCTION: u64 = 4 << 20;

pub(super) fn fill(
    annotation: &mut Annotation,
    recording: &Recording,
    architecture: Architecture,
    sites: &Sites,
) {
    let Annotation { subject, notices, .. } = annotation;
    let Place::Function { ref dso, image, start, len } = subject.place else { return };
    let name = &subject.name;
    let code = image.filter(|_| len <= LONGEST_FUNCTION).and_then(|image| {
        recording
            .names
            .symbolizer
            .code(image, start, len)
            .map(|(address, bytes)| (image, address, bytes))
    });
    let Some((image, address, bytes)) = code else {
        let text = match (subject.kind, image) {
            (CodeKind::Kernel, Some(_)) => {
                format!("the code of the kernel's {name} is not in the recording; give --vmlinux")
            }
            _ => format!("the code of {name} is neither in the recording nor in a file ({dso})"),
        };
        return notices.push(Notice::note(NoticeCode::NoCode, text));
    };

    let range = address..address.saturating_add(bytes.len() as u64);
    let offset_of = |at: u64| at.wrapping_sub(address).wrapping_add(start);
    let mut listed = Lines::default();
    for decoded in disassemble(architecture, address, &bytes) {
        let instruction = lines::describe(&decoded, &range, |target| {
            let symbol = recording.names.symbolizer.symbol(image, offset_of(target));
            let symbol = symbol.or_else(|| {
                recording.names.symbolizer.stripped_function(image, offset_of(target))
            })?;
            Some(match offset_of(target).wrapping_sub(symbol.start) {
                0 => symbol.name,
                inside => format!("{}+{inside:#x}", symbol.name).into(),
            })
        });
        let frames = recording.names.symbolizer.source(image, offset_of(decoded.address));
        listed.add(&frames, instruction, decoded.len);
    }
    for (&location, &cost) in sites {
        let offset = recording.location(location).instruction().saturating_sub(start);
        if listed.charge(offset, cost).is_none() {
            listed.charge_line(&[], cost);
        }
    }
    let mut function = listed.finish(name.clone());
    if function.lines.iter().all(|line| line.line.is_none()) {
        let text = format!(
            "no source lines for {name}, since {dso} has no DWARF for it; compile with -g, or \
             install its debug package"
        );
        notices.push(Notice::note(NoticeCode::NoDwarf, text));
    }
    let binary = sites.keys().next().map(|&it| recording.location(it).module.path.clone());
    notices.extend(add_text(&mut function, binary.as_deref()));
    annotation.functions.push(function);
}

fn add_text(function: &mut Function, binary: Option<&str>) -> Vec<Notice> {
    let modified = |path: &str| std::fs::metadata(path).and_then(|it| it.modified()).ok();
    let built = binary.and_then(modified);
    let mut notices = Vec::new();
    for (index, (file, was_read)) in source::read_text(function).into_iter().enumerate() {
        if !was_read && index == 0 {
            let text = format!("cannot read the source file {file}, so its lines have no text");
            notices.push(Notice::note(NoticeCode::SourceMissing, text));
        } else if was_read && built.is_some_and(|built| modified(&file) > Some(built)) {
            let text = format!("{file} is newer than its binary, so its text may not be what ran");
            notices.push(Notice::note(NoticeCode::SourceNewer, text));
        }
    }
    notices
}
