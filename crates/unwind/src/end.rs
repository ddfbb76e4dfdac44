//! How unwinding a stack ended. The binary at fault, if there is one, is that of the last frame.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// At the entry of its thread, fiber or goroutine.
    Whole,
    /// The next caller is at this address, which was not copied.
    CopyTooShort {
        wanted: u64,
    },
    /// A handler ran on an alternate stack, and the one that it interrupted was not copied.
    SignalStack {
        stack_pointer: u64,
    },
    /// The code has moved to another stack, as Go's runtime does.
    StackSwitch,
    /// The code has no table, and no frame pointer that leads to a caller.
    NoTable,
    MissingBinary,
    /// A table led to no code, or needs a register that is not known.
    BadFrame,
    /// The code that lands an exception has overwritten its own way back.
    InException,
    /// It has more frames than were asked for.
    TooDeep,
    /// There are no registers, or nothing of the stack.
    NoStack,
}
