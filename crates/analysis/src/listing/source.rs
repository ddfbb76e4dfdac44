//! The text of source lines, from the files on this machine.

use std::path::Path;
use std::sync::Arc;

use symbols::bpf::COMPILER_GENERATED;

use super::ListedFunction;
use crate::text;

const LARGEST_SOURCE: u64 = 32 << 20;
/// A profiled binary chooses the paths in its DWARF, and must not get other files into a report.
const SOURCE_EXTENSIONS: &str = "c h cc cpp cxx c++ hh hpp hxx h++ inc inl ipp tcc def rs go s S asm zig swift m mm d f f90 y l py pyw";

/// Gives each line that lacks it its text. Returns each file, and whether it could be read.
pub(super) fn read_text(function: &mut ListedFunction) -> Vec<(Arc<str>, bool)> {
    let mut files = Vec::new();
    for lines in function.lines.chunk_by_mut(|a, b| a.file == b.file) {
        let Some(file) = lines[0].file.clone() else { continue };
        let source = read(Path::new(&*file));
        let texts: Vec<&[u8]> =
            source.iter().flat_map(|it| it.split(|&byte| byte == b'\n')).collect();
        for line in lines.iter_mut().filter(|line| line.text.is_none()) {
            line.text = line.line.and_then(|number| match number.checked_sub(1) {
                None => Some(COMPILER_GENERATED.into()),
                Some(at) => Some(text::from_bytes(texts.get(at as usize)?.trim_ascii_end()).into()),
            });
        }
        files.push((file, source.is_some()));
    }
    files
}

pub(super) fn read(path: &Path) -> Option<Vec<u8>> {
    let path = path.canonicalize().ok()?;
    let is_source = match path.extension() {
        Some(extension) => SOURCE_EXTENSIONS.split(' ').any(|known| extension == known),
        // C++'s own headers.
        None => path.starts_with("/usr/include"),
    };
    let metadata = path.metadata().ok()?;
    let is_readable = is_source && metadata.is_file() && metadata.len() <= LARGEST_SOURCE;
    is_readable.then(|| std::fs::read(path).ok())?
}
