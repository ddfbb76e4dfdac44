//! The little of BTF that names need: strings, the name of each type, and declared maps.

use crate::bytes::{Cursor, until_nul};
use crate::{Malformed, limits, text};

const MAGIC: u16 = 0xeb9f;
const FUNCTION: u32 = 12;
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

    /// A copy of `bytes` whose strings are blank, but for the names in its types and those at the
    /// offsets `lines`. Every offset stays valid.
    pub fn with_lines(
        bytes: &[u8],
        lines: impl Iterator<Item = u32>,
    ) -> Result<Vec<u8>, Malformed> {
        let btf = Btf::parse(bytes)?;
        let start = btf.strings.as_ptr().addr() - bytes.as_ptr().addr();
        let mut copy = bytes.to_vec();
        let strings = &mut copy[start..start + btf.strings.len()];
        strings.fill(0);
        for offset in btf.types().flat_map(|found| found.name_offsets()).chain(lines) {
            let string = until_nul(btf.strings.get(offset as usize..).unwrap_or_default());
            if !string.is_empty() {
                strings[offset as usize..][..string.len()].copy_from_slice(string);
            }
        }
        Ok(copy)
    }

    pub fn string(&self, offset: u32) -> Option<&'a [u8]> {
        let rest = self.strings.get(offset as usize..)?;
        Some(until_nul(&rest[..rest.len().min(limits::BTF_STRING_BYTES)]))
    }

    /// The name of each type, from id 0 (`void`) on.
    pub fn type_names(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.types().map(|found| found.name)
    }

    /// Each type, from id 0 (`void`) on. It ends early at a kind it does not know.
    fn types(&self) -> impl Iterator<Item = Type<'a>> + use<'a> {
        let (btf, mut input) = (*self, Cursor(self.types));
        std::iter::once(Type::default()).chain(std::iter::from_fn(move || {
            let (name, info, target) = (input.u32().ok()?, input.u32().ok()?, input.u32().ok()?);
            let (kind, members) = (info >> 24 & 0x7f, u64::from(info & 0xff_ffff));
            let extra = match kind {
                1 | 14 | 17 => 4,                // int, variable, declaration tag
                3 => 12,                         // array
                4 | 5 | 15 | 19 => 12 * members, // struct, union, section, 64-bit enum
                6 | 13 => 8 * members,           // enum, prototype
                2 | 7..=12 | 16 | 18 => 0,
                _ => return None,
            };
            let members = input.take(extra).ok()?;
            Some(Type { kind, name: btf.string(name)?, name_offset: name, target, members })
        }))
    }

    /// The id and the name of each function.
    pub fn functions(&self) -> impl Iterator<Item = (u32, &'a [u8])> + use<'a> {
        let functions = (0..).zip(self.types()).filter(|(_, found)| found.kind == FUNCTION);
        functions.map(|(id, function)| (id, function.name))
    }

    /// The maps that the object declares.
    pub fn maps(&self) -> Vec<MapDefinition> {
        let types: Vec<_> = self.types().collect();
        let sections = types.iter().filter(|found| found.kind == SECTION);
        sections
            .filter(|section| section.name == b".maps" || section.name == b"maps")
            .flat_map(|section| section.members.chunks_exact(12))
            .filter_map(|entry| self.map(&types, Cursor(entry).u32().ok()?))
            .collect()
    }

    /// libbpf's `__type(key, T)` is a pointer to `T`, and `__uint(type, N)` one to an array of `N`.
    fn map(&self, types: &[Type<'_>], variable: u32) -> Option<MapDefinition> {
        let get = |id: u32| types.get(id as usize);
        let variable = get(variable)?;
        let member_of = |definition: u32, name: &[u8]| {
            // A typedef or a qualifier may stand before the struct.
            let aliases = std::iter::successors(get(definition), |found| get(found.target));
            let definition = aliases.take(8).find(|found| !found.members.is_empty())?;
            definition.members.chunks_exact(12).map(Cursor).find_map(|mut member| {
                let found = self.string(member.u32().ok()?)? == name;
                get(member.u32().ok().filter(|_| found)?)
            })
        };
        let number_of = |definition, name: &[u8]| {
            Cursor(get(member_of(definition, name)?.target)?.members.get(8..)?).u32().ok()
        };
        let field = |name: &[u8]| Some(member_of(variable.target, name)?.target);
        let number = |name: &[u8]| number_of(variable.target, name);
        // `__array(values, T)` is an array of pointers to `T`.
        let inner = member_of(variable.target, b"values")
            .and_then(|array| get(Cursor(array.members).u32().ok()?));
        Some(MapDefinition {
            name: text::from_bytes(variable.name).into_owned(),
            kind: number(b"type").unwrap_or(0),
            inner_kind: inner.and_then(|it| number_of(it.target, b"type")).unwrap_or(0),
            max_entries: number(b"max_entries").unwrap_or(0),
            types: [field(b"key").unwrap_or(0), field(b"value").unwrap_or(0)],
        })
    }
}

/// A map as its source declares it. What the source leaves out is 0.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MapDefinition {
    pub name: String,
    pub kind: u32,
    /// Of the maps in a map of maps.
    pub inner_kind: u32,
    pub max_entries: u32,
    /// Of the key and of the value.
    pub types: [u32; 2],
}

#[derive(Debug, Clone, Copy, Default)]
struct Type<'a> {
    kind: u32,
    name: &'a [u8],
    name_offset: u32,
    /// The type that it refers to, or its size.
    target: u32,
    members: &'a [u8],
}

impl<'a> Type<'a> {
    /// Of its own name, and of its fields, values or parameters.
    fn name_offsets(self) -> impl Iterator<Item = u32> + use<'a> {
        let (members, size) = match self.kind {
            4 | 5 | 19 => (self.members, 12),
            6 | 13 => (self.members, 8),
            _ => (&[][..], 1),
        };
        let members = members.chunks_exact(size).filter_map(|member| Cursor(member).u32().ok());
        std::iter::once(self.name_offset).chain(members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn btf_is_read_up_to_its_limit() {
        let mut bytes = vec![0; limits::BTF_BYTES + 1];
        bytes[..2].copy_from_slice(&MAGIC.to_le_bytes());
        assert!(Btf::parse(&bytes[..limits::BTF_BYTES]).is_ok() && Btf::parse(&bytes).is_err());
    }

    #[test]
    fn a_copy_keeps_the_names_of_types_and_the_chosen_lines() {
        // A struct `s` with one field `f`.
        let build = |strings: &[u8; 15]| {
            let words = [0x1_eb9f, 24, 0, 24, 24, 15, 1, 4 << 24 | 1, 4, 3, 0, 0];
            [words.map(u32::to_le_bytes).as_flattened(), strings].concat()
        };
        let copy = Btf::with_lines(&build(b"\0s\0f\0your\0mine\0"), [10, 99].into_iter());
        assert_eq!(copy.unwrap(), build(b"\0s\0f\0\0\0\0\0\0mine\0"));
    }

    #[test]
    fn a_string_without_an_end_is_cut() {
        let strings = [b"\0name\0".as_slice(), &[b'a'; 1 << 16]].concat();
        let btf = Btf { types: &[], strings: &strings };
        assert_eq!(btf.string(1).unwrap(), b"name");
        assert_eq!(btf.string(6).unwrap().len(), limits::BTF_STRING_BYTES);
    }
}
