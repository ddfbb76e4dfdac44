//! A thread's user registers and stack, as `bpf/user_stack.h` copies them.

use unwind::Piece;

use crate::sys::Plain;

/// `struct piece_header`, and the values of its `kind`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PieceHeader {
    pub serial: u64,
    pub ip: u64,
    pub sp: u64,
    pub address: u64,
    pub kind: u32,
    pub len: u32,
}

const MEMORY: u32 = 0;
const INTERPRETED: u32 = 1;
const NO_STACK: u32 = 2;
const WEIGHT: u32 = 3;
const PROBED: u32 = 4;
pub(crate) const LAST: u32 = 1 << 8;

// SAFETY: it holds only integers.
unsafe impl Plain for PieceHeader {}

/// The pieces of one copy, wherever they are kept.
#[derive(Default)]
pub(crate) struct StackCopy<'a> {
    pub memory: Vec<Piece<'a>>,
    pub interpreted: &'a [u8],
    /// How many samples this one stands for, if not only itself. With 0, another stands for it.
    pub weight: Option<u64>,
    /// Where the thread is in its program, if it is running the copy of a probed instruction.
    pub probed_address: Option<u64>,
    /// No piece was refused for lack of room.
    pub is_complete: bool,
    /// The thread is within `exec`, and its registers belong to a program that has gone.
    pub is_between_programs: bool,
}

impl<'a> StackCopy<'a> {
    pub fn add(&mut self, header: &PieceHeader, bytes: &'a [u8]) {
        self.is_complete |= header.kind & LAST != 0;
        match header.kind & !LAST {
            MEMORY if !bytes.is_empty() => self.memory.push(Piece { start: header.address, bytes }),
            INTERPRETED => self.interpreted = bytes,
            WEIGHT => self.weight = Some(header.address),
            PROBED => self.probed_address = Some(header.address),
            NO_STACK => self.is_between_programs = true,
            _ => {}
        }
    }
}

/// Takes a `struct stack_piece` apart.
pub(crate) fn parse_piece(mut piece: &[u8]) -> Option<(PieceHeader, &[u8])> {
    let header = PieceHeader::take(&mut piece)?;
    Some((header, piece.get(..header.len as usize)?))
}

/// What a source knows of the user side of a sample, for the recorder to unwind.
#[derive(Debug, Clone, Default)]
pub struct UserStack {
    pub(crate) abi: u64,
    pub(crate) mask: u64,
    pub(crate) registers: Vec<u64>,
    pieces: Vec<(PieceHeader, Box<[u8]>)>,
}

impl UserStack {
    /// As in a sample: `abi` is 1 for a 32-bit task and else 2, with a value for each bit of `mask`.
    pub fn set_registers(&mut self, abi: u64, mask: u64, values: impl IntoIterator<Item = u64>) {
        (self.abi, self.mask, self.registers) = (abi, mask, values.into_iter().collect());
    }

    /// Takes what `send_piece` was given.
    pub fn add_piece(&mut self, piece: &[u8]) {
        self.pieces.extend(parse_piece(piece).map(|(header, bytes)| (header, bytes.into())));
    }

    /// For a stack that was read some other way.
    pub fn add_memory(&mut self, address: u64, bytes: &[u8]) {
        let header = PieceHeader { address, kind: MEMORY | LAST, ..PieceHeader::default() };
        self.pieces.push((header, bytes.into()));
    }

    /// For interpreted frames that were read some other way.
    pub fn add_interpreted(&mut self, steps: &[u8]) {
        self.pieces
            .push((PieceHeader { kind: INTERPRETED, ..PieceHeader::default() }, steps.into()));
    }

    pub(crate) fn copy(&self) -> StackCopy<'_> {
        let mut copy = StackCopy::default();
        self.pieces.iter().for_each(|(header, bytes)| copy.add(header, bytes));
        copy
    }
}
