//! Makes an ELF file of functions, and unwinds a thread that runs in it.

pub use crate::Architecture::{Arm64, X86_64};
pub use crate::End::*;
use crate::{Architecture, Code, End, Frame, Piece, Registers, Tables, Thread, unwind};

pub const STACK: u64 = 0x7000_0000;
/// Function N has the 256 bytes from N times this on, and the first is the one that runs.
pub const SIZE: u64 = 0x100;
/// Each function has a call that returns this far into it, and then the code that it was given.
const BODY: u64 = 0x20;
pub const IP: u64 = at(1);
pub const CALLER: u64 = at(2);
pub const OUTER: u64 = at(3);
pub const JIT: u64 = 0x5000_0010;
pub const MISSING: u64 = 0x5100_0010;
pub const PYTHON: u64 = 0x5200_0000;

pub const fn at(function: u64) -> u64 {
    function * SIZE + BODY
}

// Registers by perf's numbers.
pub const BX: usize = 1;
pub const BP: usize = 6;
pub const X86_IP: usize = 8;
pub const FP: usize = 29;
pub const LR: usize = 30;
pub const PC: usize = 32;

// Instructions of a table, whose offsets count words down from the CFA.
pub const DEF_CFA: u8 = 0x0c;
pub const OFFSET: u8 = 0x80;
pub const UNDEFINED: u8 = 0x07;

/// x86-64's `_start`, a function that has just been called, and one with a frame pointer.
pub const FIRST: Function = Function::Described(&[DEF_CFA, 7, 8, UNDEFINED, 16]);
pub const ENTERED: &[u8] = &[DEF_CFA, 7, 8, OFFSET | 16, 1];
pub const FRAMED: Function = Function::Described(&[DEF_CFA, 6, 16, OFFSET | 16, 1, OFFSET | 6, 2]);
pub const ARM_FIRST: Function = Function::Described(&[DEF_CFA, 31, 0, UNDEFINED, 30]);
pub const ARM_LEAF: Function = Function::Described(&[DEF_CFA, 31, 0]);

#[derive(Clone, Copy)]
pub enum Function<'a> {
    /// By these instructions in `.eh_frame`.
    Described(&'a [u8]),
    Signal(&'a [u8]),
    InDebugFrame(&'a [u8]),
    /// This machine code, and no table.
    Bare(&'a [u8]),
    Plt(&'a [u8]),
    /// Bare, and the program's entry point is just before its call.
    Start(&'a [u8]),
    /// A name, flags and the size of its frame.
    Go(&'a str, u8, u8),
}

pub struct Program {
    arch: Architecture,
    pub tables: Tables,
}

pub fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn words32(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Appends a CIE and an FDE.
fn describe(table: &mut Vec<u8>, arch: Architecture, function: Function<'_>, start: u64) {
    let (id, augmentation, instructions): (u32, &[u8], _) = match function {
        Function::Described(instructions) => (0, b"", instructions),
        Function::Signal(instructions) => (0, b"zS", instructions),
        Function::InDebugFrame(instructions) => (!0, b"", instructions),
        _ => return,
    };
    let data: &[u8] = if augmentation.is_empty() { &[] } else { &[0] };
    let column = arch.return_address() as u8;
    let cie = [&words32(&[id])[..], &[1], augmentation, &[0, 1, 0x78, column], data].concat();
    let to_cie = if id == 0 { cie.len() + 8 } else { table.len() };
    let fde = [&words32(&[to_cie as u32])[..], &bytes(&[start, SIZE]), data, instructions].concat();
    table.extend([cie, fde].map(|it| [words32(&[it.len() as u32]), it].concat()).concat());
}

/// In the layout of Go 1.20, or without `has_start_line` that of 1.18.
fn go_table(functions: &[Function<'_>], has_start_line: bool) -> Vec<u8> {
    let (mut names, mut values, mut index, mut records) =
        (vec![0], vec![0], Vec::new(), Vec::new());
    for (number, function) in functions.iter().enumerate() {
        let start = number as u32 * SIZE as u32;
        index.extend([start, (functions.len() * 8 + 4 + records.len() * 4) as u32]);
        let (name, flags, size) = match *function {
            Function::Go(name, flags, size) => (name, flags, Some(size)),
            _ => ("", 0, None),
        };
        records.extend([start, names.len() as u32, 0, 0, size.map_or(0, |_| values.len() as u32)]);
        records.extend(std::iter::repeat_n(0, 4 + usize::from(has_start_line)));
        records.push(u32::from(flags) << 8);
        names.extend(name.bytes().chain([0]));
        values.extend([(size.unwrap_or(0) + 1) * 2, 0x80, 2, 0]);
    }
    index.push(functions.len() as u32 * SIZE as u32);
    let (at_values, at_index) = (72 + names.len() as u64, (72 + names.len() + values.len()) as u64);
    let header = bytes(&[functions.len() as u64, 0, SIZE, 72, 0, 0, at_values, at_index]);
    let magic = vec![0xf0 + u8::from(has_start_line), 0xff, 0xff, 0xff, 0, 0, 1, 8];
    [magic, header, names, values, words32(&index), words32(&records)].concat()
}

pub fn elf(arch: Architecture, functions: &[Function<'_>]) -> Vec<u8> {
    // An indirect call, and an instruction that traps.
    let (call, trap): (&[u8], u8) =
        if arch == X86_64 { (&[0xff, 0xd0], 0xcc) } else { (&[0, 0, 0x3f, 0xd6], 0) };
    let mut file = vec![trap; (functions.len() + 1) * SIZE as usize];
    let (mut eh_frame, mut debug_frame, mut sections, mut entry) =
        (Vec::new(), Vec::new(), Vec::new(), 0);
    for (&function, number) in functions.iter().zip(1..) {
        let body = at(number) as usize;
        file[body - call.len()..body].copy_from_slice(call);
        match function {
            Function::Bare(code) | Function::Plt(code) | Function::Start(code) => {
                file[body..body + code.len()].copy_from_slice(code);
            }
            Function::InDebugFrame(_) => describe(&mut debug_frame, arch, function, number * SIZE),
            _ => describe(&mut eh_frame, arch, function, number * SIZE),
        }
        match function {
            Function::Plt(code) => sections.push((".plt", body, code.len())),
            Function::Start(_) => entry = (body - call.len()) as u64,
            _ => {}
        }
    }
    let names = "\0.plt\0.eh_frame\0.debug_frame\0.gopclntab\0.shstrtab\0";
    let go = go_table(functions, arch == X86_64);
    let contents = [eh_frame, debug_frame, go, names.into()];
    for (name, contents) in names.split('\0').skip(2).zip(contents).filter(|it| !it.1.is_empty()) {
        sections.push((name, file.len(), contents.len()));
        file.extend(contents);
    }
    file.resize(file.len().next_multiple_of(8), 0);
    let (len, count) = (file.len() as u64, sections.len() as u64);
    file.extend([0; 64]);
    for (name, start, len) in sections {
        let name_and_kind = names.find(name).unwrap() as u64 | 1 << 32;
        file.extend(bytes(&[name_and_kind, 0, start as u64, start as u64, len as u64, 0, 1, 0]));
    }
    let machine = if arch == X86_64 { 62 } else { 183 };
    let sizes = [64 << 32 | 56 << 48, 1 | 64 << 16 | (count + 1) << 32 | count << 48];
    let header =
        [0x01_0102_464c_457f, 0, 3 | machine << 16 | 1 << 32, entry, 64, len, sizes[0], sizes[1]];
    let segment = [1 | 5 << 32, 0, 0, 0, len, len, 1];
    file[..120].copy_from_slice(&[bytes(&header), bytes(&segment)].concat());
    file
}

impl Program {
    pub fn new(arch: Architecture, functions: &[Function<'_>]) -> Self {
        Self { arch, tables: Tables::parse(elf(arch, functions)).unwrap() }
    }

    pub fn code_at(&self, address: u64, is_return: bool) -> Code<'_> {
        match address >> 16 {
            0 if address >= SIZE => self.tables.code_at(address, is_return),
            0x5000 => Code::Anonymous,
            0x5100 => Code::Missing,
            0x5200 => Code::PythonStub(address as u32 & 0xff),
            _ => Code::Unmapped,
        }
    }

    pub fn frames(
        &self,
        registers: &[(usize, u64)],
        stack: &[(u64, &[u64])],
        frame_pointer_chain: &[u64],
    ) -> (Vec<Frame>, End) {
        let mut values = [0; 33];
        let (sp, ip) = if self.arch == X86_64 { (7, X86_IP) } else { (31, PC) };
        [(sp, STACK), (ip, IP)].iter().chain(registers).for_each(|&(at, value)| values[at] = value);
        let registers = Registers::new(self.arch, (1 << 33) - 1, values.into_iter());
        let copies: Vec<_> = stack.iter().map(|(start, words)| (*start, bytes(words))).collect();
        let stack: Vec<_> =
            copies.iter().map(|(start, bytes)| Piece { start: *start, bytes }).collect();
        let (thread, mut frames) =
            (Thread { registers, stack: &stack, frame_pointer_chain }, Vec::new());
        let end = unwind(
            &thread,
            100,
            |address, is_return| self.code_at(address, is_return),
            &mut frames,
        );
        (frames, end)
    }

    pub fn walk_with(
        &self,
        registers: &[(usize, u64)],
        stack: &[(u64, &[u64])],
        chain: &[u64],
    ) -> (Vec<u64>, End) {
        let (frames, end) = self.frames(registers, stack, chain);
        (frames.iter().map(|frame| frame.address).collect(), end)
    }

    pub fn walk(&self, registers: &[(usize, u64)], stack: &[u64]) -> (Vec<u64>, End) {
        self.walk_with(registers, &[(STACK, stack)], &[])
    }
}
