//! Gives gimli the debug sections as plain slices. A reader that counted references would make every
//! thread write to one counter, for each attribute that it reads.
#![allow(unsafe_code)]

use std::convert::Infallible;

use gimli::{EndianSlice, LittleEndian, SectionId};

use crate::files::Bytes;

/// It lives only as long as the [`Buffers`] that it came from, so none may leave the module `dwarf`.
pub(super) type Reader = EndianSlice<'static, LittleEndian>;

/// The bytes behind readers. It is the last field of the struct that holds those.
#[derive(Default)]
pub(super) struct Buffers(Vec<Bytes>);

impl Buffers {
    pub fn reader(&mut self, bytes: Option<Bytes>) -> Reader {
        let bytes = bytes.unwrap_or_default();
        // SAFETY: the bytes are behind an `Arc`, so they neither move nor change while `self` holds
        // them, and each reader is stored beside its `Buffers` or used while that is borrowed.
        let slice = unsafe { &*std::ptr::from_ref::<[u8]>(&bytes) };
        self.0.push(bytes);
        Reader::new(slice, LittleEndian)
    }

    /// Only the sections that names and lines need, since the others take long to decompress.
    pub fn load(&mut self, contents: impl Fn(SectionId) -> Option<Bytes>) -> gimli::Dwarf<Reader> {
        use SectionId::*;
        let Ok(dwarf) = gimli::Dwarf::load(|id| {
            let is_needless = matches!(
                id,
                DebugLoc | DebugLocLists | DebugAranges | DebugMacinfo | DebugMacro | DebugTypes
            );
            Ok::<_, Infallible>(self.reader(if is_needless { None } else { contents(id) }))
        });
        dwarf
    }
}
