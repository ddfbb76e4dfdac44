//! BPF programs, as a recording describes them.

use perfdata::extension::{BpfBtf, BpfFunction, BpfLine, BpfProgram};

use crate::code::{Code, LINE_LEN, NOP, fingerprint};

/// Values of `enum bpf_prog_type`.
pub const KPROBE: u32 = 2;
pub const TRACEPOINT: u32 = 5;
pub const XDP: u32 = 6;
pub const TRACING: u32 = 26;

#[derive(Clone)]
pub struct Program {
    pub id: u32,
    pub kind: u32,
    pub name: String,
    pub tag: [u8; 8],
    /// Give two programs one address to reuse its memory.
    pub address: u64,
    pub map_ids: Vec<u32>,
    pub(crate) code: Code,
}

fn address_for(id: u32) -> u64 {
    0xffff_ffff_c000_0000 + 0x1000 * u64::from(id)
}

impl Program {
    /// One function, without BTF.
    pub fn new(id: u32, kind: u32, name: &str) -> Self {
        let (code, address) = (Code::new(&[name]), address_for(id));
        Self {
            id,
            kind,
            name: name.into(),
            tag: fingerprint(&code),
            address,
            map_ids: vec![],
            code,
        }
    }

    /// Each of `lines` is `filter:20` or, with its text, `filter:20 | count++;`. The first is of the
    /// main function. The source of a program `filter` is `/src/filter.bpf.c`.
    pub fn with_code(self, lines: &[impl AsRef<str>]) -> Self {
        let code = Code::new(lines);
        Self { tag: fingerprint(&code), code, ..self }
    }

    /// The tag is eight times this byte.
    pub fn with_tag(self, byte: u8) -> Self {
        Self { tag: [byte; 8], ..self }
    }

    /// The same program, loaded again.
    pub fn copy(&self, id: u32) -> Self {
        Self { id, address: address_for(id), ..self.clone() }
    }

    /// The name that the kernel gives to each function, and where that is.
    pub fn symbols(&self) -> impl Iterator<Item = (String, BpfFunction)> {
        (1..).zip(&self.code.0).map(|(number, function)| {
            let tag = if number == 1 { self.tag } else { fingerprint(function) };
            let place = BpfFunction {
                address: self.address + function.offset,
                len: function.len() as u32,
                tag,
                instruction: (function.offset / LINE_LEN) as u32,
                type_id: if self.code.has_lines() { number } else { 0 },
            };
            (format!("bpf_prog_{:016x}_{}", u64::from_be_bytes(tag), function.name), place)
        })
    }

    pub(crate) fn describe(&self) -> (BpfProgram, Option<BpfBtf>) {
        let mut program = BpfProgram {
            id: self.id,
            kind: self.kind,
            name: self.name.clone(),
            tag: self.tag,
            functions: self.symbols().map(|(_, function)| function).collect(),
            code: vec![NOP; self.code.len() as usize],
            map_ids: self.map_ids.clone(),
            ..BpfProgram::default()
        };
        let btf = self.code.has_lines().then(|| {
            let (data, lines) = self.btf();
            (program.btf_id, program.lines) = (self.id, lines);
            BpfBtf { id: self.id, data }
        });
        (program, btf)
    }

    /// It has one type for each function.
    fn btf(&self) -> (Vec<u8>, Vec<BpfLine>) {
        const MAGIC_AND_VERSION: u32 = 0x1_eb9f;
        const HEADER_LEN: u32 = 24;
        const FUNCTION: u32 = 12 << 24;
        let (mut strings, mut types, mut lines) = (vec![0], Vec::new(), Vec::new());
        let mut add = |text: &str| {
            let offset = strings.len() as u32;
            strings.extend(text.bytes().chain([0]));
            offset
        };
        let file = add(&format!("/src/{}.bpf.c", self.name));
        for function in &self.code.0 {
            types.extend([add(&function.name), FUNCTION, 0]);
            lines.extend(function.lines().map(|(offset, line)| BpfLine {
                address: self.address + offset,
                instruction: (offset / LINE_LEN) as u32,
                file,
                text: add(&line.text),
                line_and_column: line.calls[0].1 << 10,
            }));
        }
        let types_len = 4 * types.len() as u32;
        let header = [MAGIC_AND_VERSION, HEADER_LEN, 0, types_len, types_len, strings.len() as u32];
        (header.into_iter().chain(types).flat_map(u32::to_le_bytes).chain(strings).collect(), lines)
    }
}
