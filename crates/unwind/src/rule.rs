//! How to get from the code at one address to its caller.

use crate::architecture::Architecture;

/// What is known of the code at an address.
#[derive(Debug, Clone, Copy)]
pub enum Code<'a> {
    /// From [`crate::Tables::code_at`].
    InBinary(&'a Rule),
    /// In a binary that is not at hand.
    Missing,
    /// In executable memory that is no binary's, such as a JIT's.
    Anonymous,
    /// This far into the x86-64 stub that gives a Python function its name.
    PythonStub(u32),
    Unmapped,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Rule {
    pub(crate) step: Step,
    pub(crate) arrival: Arrival,
}

impl Rule {
    /// Whether the function is known to have something on the stack here.
    pub fn has_frame(&self, arch: Architecture) -> bool {
        matches!(&self.step, Step::Row(row) if row.cfa != Row::frameless(arch, 0).cfa)
    }
}

/// Why an address would be on a stack as a return address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Arrival {
    /// It follows a call.
    Call,
    /// It is the first instruction of what a signal handler or a fiber returns to.
    Planted,
    Unexplained,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Row(Row),
    /// The first function of a thread, a fiber or a goroutine.
    Entry,
    /// Nothing describes it.
    FramePointer,
    /// It has moved to another stack, and its frame pointer is still on the old one.
    FramePointerToOtherStack,
    /// It has moved to another stack, and nothing leads back.
    StackSwitch,
}

/// Where the caller's registers are, in the terms of a DWARF table.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Row {
    pub kind: RowKind,
    pub cfa: Cfa,
    pub saved: Box<[(u8, Saved)]>,
    /// The frame pointer points at the caller's, and the return address follows that.
    pub has_frame_record: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum RowKind {
    Call,
    /// Read from instructions. It tells nothing of registers that it does not list.
    Scanned,
    /// Go's runtime made it look as if interrupted code had called this.
    Injected,
    /// The kernel's way back from a signal handler.
    Signal,
}

/// The canonical frame address: the stack pointer before the call.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Cfa {
    Register(usize, i64),
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is. Offsets count from the CFA.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Saved {
    At(i64),
    Is(i64),
    InRegister(usize),
    AtExpression(Box<[u8]>),
    IsExpression(Box<[u8]>),
}

impl Row {
    pub fn new(
        arch: Architecture,
        kind: RowKind,
        cfa: Cfa,
        saved: impl IntoIterator<Item = (usize, Saved)>,
    ) -> Self {
        let saved = saved.into_iter().map(|(register, saved)| (register as u8, saved)).collect();
        let mut row = Self { kind, cfa, saved, has_frame_record: false };
        let (fp, ra) = (arch.frame_pointer(), arch.return_address());
        if let (Some(&Saved::At(record)), Some(&Saved::At(address))) =
            (row.saved(fp), row.saved(ra))
        {
            // On arm64 a table seldom mentions the frame pointer, which the ABI asks for.
            let is_set =
                arch == Architecture::Arm64 || row.cfa == Cfa::Register(fp, record.wrapping_neg());
            row.has_frame_record = is_set && address.wrapping_sub(record) == 8 && !row.resumes();
        }
        row
    }

    /// For code that has put `pushed` bytes on the stack since it was called, and saved nothing.
    pub fn frameless(arch: Architecture, pushed: i64) -> Self {
        let is_x86 = arch == Architecture::X86_64;
        let cfa = Cfa::Register(arch.stack_pointer(), pushed + if is_x86 { 8 } else { 0 });
        Self::new(arch, RowKind::Call, cfa, is_x86.then(|| (arch.return_address(), Saved::At(-8))))
    }

    /// It leads to code that was interrupted, and is not waiting for a call to return.
    pub fn resumes(&self) -> bool {
        matches!(self.kind, RowKind::Injected | RowKind::Signal)
    }

    /// Only a function that lands exceptions saves the two registers in which it hands them over.
    pub fn lands_exceptions(&self) -> bool {
        self.kind == RowKind::Call && self.saved(0).is_some() && self.saved(1).is_some()
    }

    pub fn saved(&self, register: usize) -> Option<&Saved> {
        self.saved.iter().find(|it| usize::from(it.0) == register).map(|it| &it.1)
    }
}

impl Step {
    pub fn has_frame_record(&self) -> bool {
        match self {
            Self::Row(row) => row.has_frame_record,
            Self::FramePointer | Self::FramePointerToOtherStack => true,
            Self::Entry | Self::StackSwitch => false,
        }
    }

    pub fn kind(&self) -> Option<RowKind> {
        if let Self::Row(row) = self { Some(row.kind) } else { None }
    }
}
