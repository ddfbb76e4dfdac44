//! The chains of calls under which instructions are walked.

use rustc_hash::FxHashMap;

/// More than any verifier follows.
const MOST_CALLS: u8 = 32;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Stack(u32);

impl Stack {
    /// That of the main function, and of any that is verified by itself.
    pub const ROOT: Self = Self(0);
}

#[derive(Clone, Copy)]
struct Call {
    caller: Stack,
    at: u32,
    depth: u8,
}

#[derive(Default)]
pub(super) struct Stacks {
    /// That of `Stack(n)` is at `n - 1`.
    calls: Vec<Call>,
    known: FxHashMap<(Stack, u32), Stack>,
}

impl Stacks {
    fn call(&self, stack: Stack) -> Option<Call> {
        self.calls.get(stack.0.checked_sub(1)? as usize).copied()
    }

    /// The stack inside the call at `at`.
    pub fn enter(&mut self, caller: Stack, at: u32) -> Stack {
        let depth = self.call(caller).map_or(1, |call| call.depth + 1);
        if depth > MOST_CALLS {
            return Stack::ROOT;
        }
        *self.known.entry((caller, at)).or_insert_with(|| {
            self.calls.push(Call { caller, at, depth });
            Stack(self.calls.len() as u32)
        })
    }

    /// The caller's stack, and its call.
    pub fn leave(&self, stack: Stack) -> Option<(Stack, u32)> {
        self.call(stack).map(|call| (call.caller, call.at))
    }

    /// The innermost first.
    pub fn calls(&self, stack: Stack) -> impl Iterator<Item = u32> {
        std::iter::successors(self.leave(stack), |&(caller, _)| self.leave(caller)).map(|it| it.1)
    }
}
