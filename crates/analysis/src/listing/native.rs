//! Lists a function of a binary or of the kernel. DWARF has its lines, but not their text.

use symbols::ImageId;
use symbols::disassemble::{Architecture, disassemble};

use super::lines::{self, Lines, Position};
use super::parts::{ListedFunction, Listing, Sites};
use super::source;
use crate::function::Code;
use crate::{CodeKind, Notice, NoticeCode, Recording};

/// A symbol that claims more is not a function.
const LONGEST_FUNCTION: u64 = 4 << 20;

pub(super) fn fill(
    listing: &mut Listing,
    recording: &Recording,
    architecture: Architecture,
    sites: &Sites,
    path: &str,
) {
    let Listing { subject, notices, .. } = listing;
    let (image, (start, len)) = match subject.code {
        Code::Native { image, extent: Some(extent) } => (Some(ImageId(image)), extent),
        _ => (None, (0, 0)),
    };
    let (name, dso) = (subject.label(), &subject.owner);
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
        listed.add(&frames, instruction);
    }
    for (&location, &cost) in sites {
        let offset = recording.location(location).instruction().saturating_sub(start);
        if listed.charge(Position::Offset(offset), cost).is_none() {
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
    notices.extend(add_text(&mut function, path));
    listing.functions.push(function);
}

fn add_text(function: &mut ListedFunction, binary: &str) -> Vec<Notice> {
    let modified = |path: &str| std::fs::metadata(path).and_then(|it| it.modified()).ok();
    let built = modified(binary);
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
