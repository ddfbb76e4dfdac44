//! BPF programs as perf stores them: the kernel's `bpf_prog_info`, then the arrays that it points
//! to, with offsets in place of the pointers.

use crate::bytes::{Cursor, Put, until_nul};
use crate::extension::{BpfBtf, BpfFunction, BpfLine, BpfProgram};
use crate::{Malformed, limits, text};

/// Offsets in `struct bpf_prog_info`.
mod at {
    pub const KIND: usize = 0;
    pub const ID: usize = 4;
    pub const TAG: usize = 8;
    pub const NAME: usize = 64;
    pub const BTF_ID: usize = 128;
    pub const END: usize = 208;
}

/// Where `bpf_prog_info` describes one array, and the array's bit in perf's mask.
struct Array {
    bit: u32,
    pointer: usize,
    count: usize,
    /// The size of an item, and where that is stored for those that may grow.
    item: (usize, Option<usize>),
}

const CODE: Array = Array { bit: 0, pointer: 24, count: 16, item: (1, None) };
const TRANSLATED: Array = Array { bit: 1, pointer: 32, count: 20, item: (1, None) };
const MAP_IDS: Array = Array { bit: 2, pointer: 56, count: 52, item: (4, None) };
const ADDRESSES: Array = Array { bit: 3, pointer: 112, count: 104, item: (8, None) };
const LENGTHS: Array = Array { bit: 4, pointer: 120, count: 108, item: (4, None) };
const FUNCTIONS: Array = Array { bit: 5, pointer: 136, count: 144, item: (8, Some(132)) };
const LINES: Array = Array { bit: 6, pointer: 152, count: 148, item: (16, Some(172)) };
const LINE_ADDRESSES: Array = Array { bit: 7, pointer: 160, count: 168, item: (8, Some(176)) };
const TAGS: Array = Array { bit: 8, pointer: 184, count: 180, item: (8, None) };

struct Stored<'a> {
    info: &'a [u8],
    data: &'a [u8],
    mask: u64,
}

impl<'a> Stored<'a> {
    fn field(&self, offset: usize) -> Cursor<'a> {
        Cursor(self.info.get(offset..).unwrap_or_default())
    }

    /// The array's bytes, and the size of an item.
    fn bytes(&self, array: &Array) -> Result<(&'a [u8], usize), Malformed> {
        let count = self.field(array.count).u32().unwrap_or(0);
        if self.mask >> array.bit & 1 == 0 || count == 0 {
            return Ok((&[], 1));
        }
        let size = array.item.1.map_or(Ok(array.item.0 as u32), |at| self.field(at).u32())?;
        if (size as usize) < array.item.0 {
            return Err(Malformed);
        }
        let mut data = Cursor(self.data);
        data.take(self.field(array.pointer).u64()?)?;
        Ok((data.take(u64::from(count) * u64::from(size))?, size as usize))
    }

    fn items(
        &self,
        array: &Array,
    ) -> Result<impl Iterator<Item = Cursor<'a>> + use<'a>, Malformed> {
        self.bytes(array).map(|(bytes, size)| bytes.chunks_exact(size).map(Cursor))
    }
}

pub(super) fn parse_program(input: &mut Cursor<'_>) -> Result<BpfProgram, Malformed> {
    let (info_len, data_len, mask) = (input.u32()?, input.u32()?, input.u64()?);
    let stored =
        Stored { info: input.take(info_len.into())?, data: input.take(data_len.into())?, mask };
    let mut program = BpfProgram {
        id: stored.field(at::ID).u32()?,
        kind: stored.field(at::KIND).u32()?,
        name: text::from_bytes(until_nul(stored.field(at::NAME).take(16)?)).into_owned(),
        tag: stored.field(at::TAG).array()?,
        btf_id: stored.field(at::BTF_ID).u32().unwrap_or(0),
        code: stored.bytes(&CODE)?.0.to_vec(),
        translated: stored.bytes(&TRANSLATED)?.0.to_vec(),
        map_ids: stored.items(&MAP_IDS)?.map(|mut id| id.u32()).collect::<Result<_, _>>()?,
        ..BpfProgram::default()
    };
    let (mut infos, mut tags) = (stored.items(&FUNCTIONS)?, stored.items(&TAGS)?);
    for (mut address, mut len) in stored.items(&ADDRESSES)?.zip(stored.items(&LENGTHS)?) {
        let mut info = infos.next().unwrap_or(Cursor(&[0; 8]));
        program.functions.push(BpfFunction {
            address: address.u64()?,
            len: len.u32()?,
            tag: tags.next().map_or(Ok(program.tag), |mut tag| tag.array())?,
            instruction: info.u32()?,
            type_id: info.u32()?,
        });
    }
    for (mut line, mut address) in stored.items(&LINES)?.zip(stored.items(&LINE_ADDRESSES)?) {
        program.lines.push(BpfLine::from((
            address.u64()?,
            line.u32()?,
            line.u32()?,
            line.u32()?,
            line.u32()?,
        )));
    }
    Ok(program)
}

pub(super) fn put_program(program: &BpfProgram, out: &mut Vec<u8>) {
    fn words<const N: usize>(items: impl Iterator<Item = [u32; N]>) -> Vec<u8> {
        items.flatten().flat_map(u32::to_le_bytes).collect()
    }

    let (mut info, mut data, mut mask) = ([0; at::END], Vec::new(), 0);
    let mut set =
        |offset: usize, bytes: &[u8]| info[offset..][..bytes.len()].copy_from_slice(bytes);
    set(at::KIND, &program.kind.to_le_bytes());
    set(at::ID, &program.id.to_le_bytes());
    set(at::TAG, &program.tag);
    set(at::NAME, &program.name.as_bytes()[..program.name.len().min(15)]);
    set(at::BTF_ID, &program.btf_id.to_le_bytes());

    let (functions, lines) = (&program.functions, &program.lines);
    let typed = functions.iter().filter(|_| program.btf_id != 0);
    for (array, bytes) in [
        (CODE, program.code.clone()),
        (TRANSLATED, program.translated.clone()),
        (MAP_IDS, words(program.map_ids.iter().map(|&id| [id]))),
        (ADDRESSES, functions.iter().flat_map(|function| function.address.to_le_bytes()).collect()),
        (LENGTHS, words(functions.iter().map(|function| [function.len]))),
        (FUNCTIONS, words(typed.map(|function| [function.instruction, function.type_id]))),
        (LINES, words(lines.iter().map(|l| [l.instruction, l.file, l.text, l.line_and_column]))),
        (LINE_ADDRESSES, lines.iter().flat_map(|line| line.address.to_le_bytes()).collect()),
        (TAGS, functions.iter().flat_map(|function| function.tag).collect()),
    ] {
        mask |= 1 << array.bit;
        set(array.pointer, &(data.len() as u64).to_le_bytes());
        set(array.count, &((bytes.len() / array.item.0) as u32).to_le_bytes());
        if let Some(at) = array.item.1 {
            set(at, &(array.item.0 as u32).to_le_bytes());
        }
        data.extend(bytes);
        data.resize(data.len().next_multiple_of(8), 0);
    }
    out.put_u32(info.len() as u32);
    out.put_u32(data.len() as u32);
    out.put_u64(mask);
    out.extend(info);
    out.extend(data);
}

pub(super) fn parse_btf(input: &mut Cursor<'_>) -> Result<BpfBtf, Malformed> {
    let (id, len) = (input.u32()?, input.u32()?);
    if len as usize > limits::BTF_BYTES {
        return Err(Malformed);
    }
    Ok(BpfBtf { id, data: input.take(len.into())?.to_vec() })
}

pub(super) fn put_btf(btf: &BpfBtf, out: &mut Vec<u8>) {
    out.put_u32(btf.id);
    out.put_u32(btf.data.len() as u32);
    out.extend_from_slice(&btf.data);
}
