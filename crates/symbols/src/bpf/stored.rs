//! Inlined functions in the form that a recording holds.

use std::sync::Arc;

use perfdata::extension::{BpfInlined, InlinedFrame};
use perfdata::{limits, text};
use rustc_hash::FxHashMap;

use crate::SourceFrame;

pub(super) fn pack<'a>(lines: impl Iterator<Item = &'a [SourceFrame]>) -> BpfInlined {
    let (mut strings, mut indices) = (Vec::new(), FxHashMap::<&str, u32>::default());
    let mut index = |string: &'a Option<Arc<str>>| {
        let string = string.as_deref()?;
        Some(*indices.entry(string).or_insert_with(|| {
            strings.push(string.to_owned());
            strings.len() as u32 - 1
        }))
    };
    let mut pack =
        |it: &'a SourceFrame| [index(&it.function), index(&it.file), index(&it.text), it.line];
    // BTF says all there is to say of a line with one frame.
    let lines = lines.map(|frames| if frames.len() > 1 { frames } else { &[] });
    let lines = lines.map(|frames| frames.iter().map(&mut pack).collect()).collect();
    BpfInlined { strings, lines }
}

pub(super) fn unpack(inlined: &BpfInlined) -> Vec<Vec<SourceFrame>> {
    /// No compiler inlines so deep, and each sample would pay for a damaged recording that does.
    const MOST_FRAMES: usize = 256;
    let strings = inlined.strings.iter().map(|it| it.as_bytes());
    let strings = strings.map(|it| text::from_bytes(&it[..it.len().min(limits::BTF_STRING_BYTES)]));
    let strings: Vec<Arc<str>> = strings.map(Into::into).collect();
    let string = |index: Option<u32>| strings.get(index? as usize).cloned();
    let unpack = |&[function, file, text, line]: &InlinedFrame| SourceFrame {
        function: string(function),
        file: string(file),
        line,
        text: string(text),
    };
    inlined.lines.iter().map(|line| line.iter().take(MOST_FRAMES).map(unpack).collect()).collect()
}
