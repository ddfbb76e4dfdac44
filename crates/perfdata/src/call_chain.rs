//! What perfbee adds to call chains, in ways that perf passes over.

use crate::attr::flag;
use crate::sample::context;
use crate::{Attr, Sample, Words};

/// How a stack that the recorder unwound ends. Its chain ends with this many marks of a hypervisor,
/// which the kernel never writes. perf skips those, and would discard a chain with a new mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, strum::FromRepr)]
pub enum StackEnd {
    /// At the entry of its thread, fiber or goroutine.
    Whole = 1,
    CopyTooShort,
    /// In a handler on an alternate signal stack.
    SignalStack,
    StackSwitch,
    /// In code that has neither an unwind table nor a frame pointer.
    NoTable,
    MissingBinary,
    /// Also any reason that a later release knows.
    BadFrame,
    TooDeep,
    /// Nothing of the stack could be copied.
    NoStack,
    /// The recorder could not keep up.
    Skipped,
    /// An interpreter's frames were swapped out, or it was in the middle of linking them.
    InterpretedFrames,
    /// In the code that lands an exception, which overwrites its own way back.
    InException,
}

impl StackEnd {
    pub fn marks(self) -> impl Iterator<Item = u64> {
        std::iter::repeat_n(context::HYPERVISOR, self as usize)
    }

    /// `None` for a chain as the kernel gave it.
    #[inline]
    pub fn of(chain: Words<'_>) -> Option<Self> {
        let count = chain.iter().rev().take_while(|word| *word == context::HYPERVISOR).count();
        (count > 0).then(|| Self::from_repr(count).unwrap_or(Self::BadFrame))
    }
}

/// Moves the user's part of a sample's chain to the unused end of its copy of the stack, and puts
/// the number of its frames after it. perf would show those frames beside the ones that it unwinds.
/// The sample keeps its size, and [`Sample::frame_pointer_chain`] then has them.
pub fn set_aside_user_chain(body: &mut [u8], attr: &Attr) {
    let place = |part: &[u8]| part.as_ptr().addr().checked_sub(body.as_ptr().addr());
    let found = Sample::parse(body, attr)
        .ok()
        .filter(|_| !attr.has(flag::EXCLUDE_CALLCHAIN_USER))
        .and_then(|sample| {
            let kept = sample.callchain.iter().position(|word| word == context::USER)?;
            // A sample without room for a copy has no place in it either.
            let copy = place(sample.user_stack).filter(|at| (8..body.len()).contains(at))?;
            Some((place(sample.callchain.as_bytes())?, kept, sample.callchain.len() - kept, copy))
        });
    let Some((chain, kept, moved, copy)) = found else { return };
    let room = Words::new(&body[copy - 8..]).get(0).unwrap_or(0) as usize;
    let mut put =
        |at: usize, value: usize| body[at..at + 8].copy_from_slice(&(value as u64).to_le_bytes());
    put(chain - 8, kept);
    put(copy - 8, room + moved * 8);
    let user = chain + kept * 8;
    put(user, moved - 1);
    let changed = &mut body[user..copy + room];
    changed[..moved * 8].rotate_left(8);
    changed.rotate_left(moved * 8);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attr::field;

    fn bytes(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    #[test]
    fn a_chain_tells_how_it_ends() {
        let end = |marks: Vec<u64>| {
            StackEnd::of(Words::new(&bytes([context::USER, 1].into_iter().chain(marks))))
        };
        assert_eq!(end(Vec::new()), None);
        for count in 1..=StackEnd::InException as usize {
            let found = end(vec![context::HYPERVISOR; count]).unwrap();
            assert_eq!(found.marks().count(), count);
        }
        assert_eq!(end(vec![context::HYPERVISOR; 99]), Some(StackEnd::BadFrame));
    }

    #[test]
    fn a_chain_is_set_aside_and_the_rest_of_its_sample_stays() {
        let sample_type = field::CALLCHAIN | field::REGS_USER | field::STACK_USER | field::CGROUP;
        let attr = Attr { sample_type, sample_regs_user: 1, ..Attr::default() };
        let (chain, stack) = (bytes([context::KERNEL, 1, context::USER, 2, 3]), bytes([4, 5]));
        let (callchain, user_regs) = (Words::new(&chain), Words::new(&[6; 8]));
        let sample = Sample {
            callchain,
            regs_abi: 2,
            user_regs,
            user_stack: &stack[..13],
            cgroup: 7,
            ..Sample::default()
        };
        let mut body = Vec::new();
        sample.encode(&attr, &mut body);
        let original = body.clone();
        set_aside_user_chain(&mut body, &attr);
        let expected = Sample {
            callchain: Words::new(&chain[..16]),
            frame_pointer_chain: Words::new(&chain[24..]),
            ..Sample::parse(&original, &attr).unwrap()
        };
        assert_eq!(Sample::parse(&body, &attr).unwrap(), expected);
    }
}
