//! An instruction of either architecture, as far as it bears on the way back to the caller.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Register {
    Stack,
    Frame,
    /// On x86-64, what `ret` pops.
    Link,
}

/// Most end with a register and an offset from it.
#[derive(Clone, Copy)]
pub(super) enum Effect {
    Set(Register, Register, i64),
    Load(Register, Register, i64),
    /// `None` is any other value.
    Store(Option<Register>, Register, i64),
    Clobber(Register),
}

#[derive(Clone, Copy)]
pub(super) enum Flow {
    Next,
    Call(Option<usize>),
    Branch(usize),
    Jump(usize),
    Return,
    /// A jump to another function, which returns in its place if it ever does.
    TailCall,
    /// It traps, or jumps to where a register says.
    Stop,
}

pub(super) struct Instruction {
    pub effects: Vec<Effect>,
    pub flow: Flow,
    pub next: usize,
}
