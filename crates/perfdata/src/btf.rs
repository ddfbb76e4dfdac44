//! The little of BTF that names need: strings, and the name of each type.

use crate::bytes::{Cursor, until_nul};
use crate::{Malformed, limits};

const MAGIC: u16 = 0xeb9f;
const SECTION: u32 = 15;

/// Raw BTF, as the kernel returns it and as an object's `.BTF` section holds it.
#[derive(Debug, Clone, Copy)]
pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut header = Cursor(bytes);
        if header.u16()? != MAGIC || bytes.len() > limits::BTF_BYTES {
            return Err(Malformed);
        }
        header.u16()?;
        let header_len = u64::from(header.u32()?);
        let mut section = || {
            let mut whole = Cursor(bytes);
            whole.take(header_len + u64::from(header.u32()?))?;
            whole.take(header.u32()?.into())
        };
        Ok(Self { types: section()?, strings: section()? })
    }

    pub fn string(&self, offset: u32) -> Option<&'a [u8]> {
        self.strings.get(offset as usize..).map(until_nul)
    }

    /// The name of each type, from id 0 (`void`) on.
    pub fn type_names(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.types().map(|found| found.name)
    }

    /// Each type, from id 0 (`void`) on. It ends early at a kind it does not know.
    fn types(&self) -> impl Iterator<Item = Type<'a>> + use<'a> {
        let (btf, mut input) = (*self, Cursor(self.types));
        std::iter::once(Type::default()).chain(std::iter::from_fn(move || {
            let (name, info, _size) = (input.u32().ok()?, input.u32().ok()?, input.u32().ok()?);
            let (kind, members) = (info >> 24 & 0x7f, u64::from(info & 0xff_ffff));
            let extra = match kind {
                1 | 14 | 17 => 4,                // int, variable, declaration tag
                3 => 12,                         // array
                4 | 5 | 15 | 19 => 12 * members, // struct, union, section, 64-bit enum
                6 | 13 => 8 * members,           // enum, prototype
                2 | 7..=12 | 16 | 18 => 0,
                _ => return None,
            };
            Some(Type { kind, name: btf.string(name)?, members: input.take(extra).ok()? })
        }))
    }

    /// The names of the maps that the object declares.
    pub fn map_names(&self) -> Vec<&'a [u8]> {
        let types: Vec<_> = self.types().collect();
        let sections = types.iter().filter(|found| found.kind == SECTION);
        sections
            .filter(|section| section.name == b".maps" || section.name == b"maps")
            .flat_map(|section| section.members.chunks_exact(12))
            .filter_map(|variable| Some(types.get(Cursor(variable).u32().ok()? as usize)?.name))
            .collect()
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Type<'a> {
    kind: u32,
    name: &'a [u8],
    members: &'a [u8],
}
