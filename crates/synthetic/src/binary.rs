//! Files that processes map.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use perfdata::record::{FileId, Mmap, PROT_EXEC, PROT_READ};

use crate::code::{Code, fingerprint};
use crate::{dwarf, elf};

/// An ELF file with a build id, symbols and, if any line has a number, DWARF.
pub struct Binary {
    pub path: String,
    pub build_id: [u8; 8],
    /// Of its code.
    pub len: u64,
    /// From the start of its code.
    pub(crate) frames: Arc<HashMap<String, u64>>,
}

impl Binary {
    /// Each of `lines` is `work`, `work:11` or, for an inlined function, `hash:2 in work:12`, and
    /// has 16 bytes of code. The source of a binary `app` is `/src/app.c`.
    pub fn write(path: impl AsRef<Path>, lines: &[impl AsRef<str>]) -> Self {
        let path = path.as_ref().to_str().unwrap().to_owned();
        let (name, code) = (path.rsplit('/').next().unwrap(), Code::new(lines));
        let build_id = fingerprint((name, &code));
        let debug =
            code.has_lines().then(|| dwarf::sections(&code, elf::TEXT, &format!("{name}.c")));
        std::fs::write(&path, elf::file(&code, &build_id, debug.unwrap_or_default())).unwrap();
        Self { build_id, len: code.len(), frames: code.frames(name, 0).into(), path }
    }

    /// How far the frame is from the start of the code.
    pub fn offset(&self, frame: &str) -> u64 {
        self.frames[frame]
    }

    pub(crate) fn mapping(&self, start: u64) -> Mmap<'_> {
        mapping(&self.path, start, self.len, elf::TEXT, Some(&self.build_id))
    }
}

/// Code of any file, for [`crate::Synthetic::mmap`].
pub fn mapping<'a>(
    path: &'a str,
    start: u64,
    len: u64,
    offset: u64,
    build_id: Option<&'a [u8]>,
) -> Mmap<'a> {
    Mmap {
        start,
        len,
        offset,
        file: build_id.map_or(FileId::Unknown, FileId::BuildId),
        protection: PROT_READ | PROT_EXEC,
        path: path.as_bytes(),
        in_kernel: start >> 63 != 0,
        ..Mmap::default()
    }
}
