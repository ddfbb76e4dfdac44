//! Where in the program itself, and not in a library, a stack is.

use crate::{CodeKind, Frame, INCOMPLETE, LocationId, Profile, Recording, Row};

const SYSTEM_LIBRARIES: [&str; 8] =
    ["libc.", "libc-", "libpthread", "librt", "libstdc++", "libc++", "ld-", "[vdso"];
const RUNTIMES: [&str; 7] =
    ["std::", "<std::", "core::", "__gthread", "runtime.", "syscall.", "internal/"];

/// The frames of a row's own thread. On a critical path, those of others follow them.
pub(super) fn own_stack<'a>(recording: &Recording, stack: &'a [LocationId]) -> &'a [LocationId] {
    let is_added = |&at: &LocationId| {
        let module = &recording.location(at).module;
        module.is_marker() && *module.name != *INCOMPLETE
    };
    let rest = &stack[usize::from(is_added(&stack[0]))..];
    match rest.iter().position(is_added).unwrap_or(rest.len()) {
        0 => &stack[..1],
        len => &rest[..len],
    }
}

/// Those at a location that are neither the kernel's nor a runtime's, the innermost first.
pub fn own_frames<'a>(
    recording: &Recording<'a>,
    at: LocationId,
) -> impl Iterator<Item = &'a Frame> + use<'a> {
    let (location, module) = (recording.location(at), &recording.location(at).module);
    let is_own = module.kind.is_user()
        && !module.is_marker()
        && !location.is_global_lock()
        && !SYSTEM_LIBRARIES.iter().any(|name| module.name.starts_with(name));
    let frames = if is_own { recording.frames(at) } else { &[] };
    frames.iter().filter(|frame| !RUNTIMES.iter().any(|name| frame.name().starts_with(name)))
}

/// Like [`site`], without reading debug information.
pub fn site_location(recording: &Recording, stack: &[LocationId]) -> LocationId {
    let stack = own_stack(recording, stack);
    let is_user = |at: &LocationId| recording.location(*at).module.kind.is_user();
    let user = &stack[stack.iter().position(is_user).unwrap_or(stack.len())..];
    let is_own = |at: &&LocationId| {
        let frame = recording.function(**at);
        (frame.module.image.is_some() || frame.module.kind == CodeKind::Interpreted)
            && !recording.location(**at).is_global_lock()
            && !SYSTEM_LIBRARIES.iter().any(|name| frame.module.name.starts_with(name))
            && !RUNTIMES.iter().any(|name| frame.name().starts_with(name))
    };
    *user.iter().find(is_own).or(user.first()).unwrap_or(&stack[0])
}

/// The innermost function of the program itself, with its line if that is known.
pub fn site(recording: &Recording, profile: &Profile, row: &Row) -> String {
    let stack = own_stack(recording, profile.stack(row.stack));
    if let Some((at, frame)) =
        stack.iter().find_map(|&at| Some((at, own_frames(recording, at).next()?)))
    {
        return match (frame.source_line(), &frame.symbol) {
            (Some(line), _) => format!("{} {line}", frame.name()),
            (None, Some(name)) => name.to_string(),
            (None, None) => format!("{}[{:x}]", frame.module.name, recording.location(at).offset),
        };
    }
    let is_user = |&&at: &&LocationId| {
        let module = &recording.location(at).module;
        module.kind.is_user() && !module.is_marker()
    };
    recording.function(*stack.iter().find(is_user).unwrap_or(&stack[0])).name().to_owned()
}
