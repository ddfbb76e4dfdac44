//! Builds a sample's stack from its call chain, its registers and its copy of the stack.

use perfdata::attr::field;
use perfdata::call_chain::StackEnd;
use perfdata::record::misc;
use perfdata::sample::context;
use perfdata::{Attr, Sample, Words};
use unwind::{End, Frame};

use super::locate::Locator;
use super::unwinder::Unwinder;
use super::wait_layout;
use crate::sample::Kind;
use crate::{CodeKind, GapCause, LocationId, StackEntry, StackGap, UNKNOWN};

/// The kernel's default limit on the frames of a call chain.
const DEFAULT_MAX_STACK: usize = 127;
/// The sizes of a copy that are advised. The kernel takes a sample's other fields out of the largest.
const LARGER_COPIES: [u16; 2] = [32768, 65528];
const OTHER_FIELDS: u64 = 2048;

pub(super) struct StackBuilder<'a> {
    pub locator: Locator<'a>,
    pub out: &'a mut Vec<StackEntry>,
    pub unwound: &'a mut Vec<Frame>,
}

impl<'a> StackBuilder<'a> {
    #[inline]
    pub fn add_callers(
        &mut self,
        raw: &Sample<'_>,
        mode: u16,
        attr: &Attr,
        kind: Option<Kind>,
    ) -> Option<StackGap> {
        let of_chain = self.add_chain(raw.callchain, mode, attr);
        let of_copy = if raw.regs_abi != 0 && attr.samples(field::STACK_USER) {
            self.add_user_stack(raw, attr)
        } else if let Some((top, attr)) = wait_layout::stack_top(attr, raw) {
            // No time hangs on a waker's callers, which are often just those of an interrupted task.
            self.add_skipped_callers(&top, &attr).filter(|_| kind != Some(Kind::Waker))
        } else {
            if raw.regs_abi != 0 {
                self.add_caller_of_frameless(raw, attr);
            }
            None
        };
        of_copy.or(of_chain)
    }

    /// After the native frames so far.
    fn gap(&self, cause: GapCause) -> Option<StackGap> {
        let kind = |at| self.locator.recording.location(at).module.kind;
        let mut locations = self.out.iter().map(|entry| entry.location);
        Some(self.gap_at(cause, locations.rfind(|&at| kind(at) != CodeKind::Interpreted)?))
    }

    fn gap_at(&self, cause: GapCause, last: LocationId) -> StackGap {
        StackGap { cause, last, larger_copy: None, has_jvm: self.locator.spaces.user.has_jvm }
    }

    #[inline]
    pub fn add_chain(&mut self, chain: Words<'_>, mut mode: u16, attr: &Attr) -> Option<StackGap> {
        let mut is_return = false;
        let mut first_user = (mode == misc::USER).then_some(self.out.len());
        for address in chain.iter() {
            if address < context::LOWEST {
                let location = self.locator.locate(mode, address, is_return);
                self.out.push(StackEntry { address, location, unwound: false });
                is_return = true;
                continue;
            }
            is_return = false;
            mode = match address {
                context::KERNEL => misc::KERNEL,
                context::USER => misc::USER,
                context::USER_DEFERRED => return self.gap(GapCause::DeferredMissing),
                _ => misc::HYPERVISOR,
            };
            first_user = (mode == misc::USER).then_some(self.out.len());
        }
        match StackEnd::of(chain) {
            Some(StackEnd::Whole) => return None,
            Some(end) => return self.gap(GapCause::Recorder(end)),
            None => {}
        }
        let limit = match attr.sample_max_stack {
            0 => DEFAULT_MAX_STACK,
            limit => limit.into(),
        };
        // A frame pointer that points to itself, as in a new thread, fills the chain with no code.
        let is_loop = || match self.out[..] {
            [.., before, last] => before.address == last.address && !self.is_code(&last),
            _ => false,
        };
        if self.out.len() == limit && !is_loop() {
            return self.gap(GapCause::DepthLimit);
        }
        // Code without frame pointers keeps anything in their register.
        let last = match &self.out[first_user?..] {
            [leaf] => leaf.location,
            [leaf, caller, ..] if !self.is_code(caller) && self.is_code(leaf) => leaf.location,
            _ => return None,
        };
        Some(self.gap_at(GapCause::NoFramePointers, last))
    }

    #[inline]
    fn is_code(&self, entry: &StackEntry) -> bool {
        *self.locator.recording.location(entry.location).module.name != *UNKNOWN
    }

    fn add_user_stack(&mut self, raw: &Sample<'_>, attr: &Attr) -> Option<StackGap> {
        if raw.callchain.iter().any(|word| word == context::USER) {
            return None;
        }
        let outcome = self.unwind(raw, attr);
        self.add_unwound();
        let (end, larger_copy) = match outcome {
            End::Whole => return None,
            End::CopyTooShort { wanted } => {
                (StackEnd::CopyTooShort, self.larger_copy(wanted, raw, attr))
            }
            End::SignalStack { .. } => (StackEnd::SignalStack, None),
            End::StackSwitch => (StackEnd::StackSwitch, None),
            End::NoTable => (StackEnd::NoTable, None),
            End::MissingBinary => (StackEnd::MissingBinary, None),
            End::BadFrame => (StackEnd::BadFrame, None),
            End::InException => (StackEnd::InException, None),
            End::TooDeep => (StackEnd::TooDeep, None),
            End::NoStack => (StackEnd::NoStack, None),
        };
        self.gap(GapCause::Reader(end)).map(|gap| StackGap { larger_copy, ..gap })
    }

    /// The kernel stops copying at a page that was never touched, and then no size helps.
    fn larger_copy(&self, wanted: u64, raw: &Sample<'_>, attr: &Attr) -> Option<u16> {
        let needed = wanted.checked_sub(self.unwound.first()?.stack_pointer?)?;
        let helps = |&size: &u16| {
            u32::from(size) > attr.sample_stack_user && u64::from(size) - OTHER_FIELDS > needed
        };
        LARGER_COPIES
            .into_iter()
            .find(helps)
            .filter(|_| raw.user_stack.len() >= attr.sample_stack_user as usize)
    }

    /// Unwinds the `top` of a wait's stack, to find the callers that frame pointers skip.
    fn add_skipped_callers(&mut self, top: &Sample<'_>, attr: &Attr) -> Option<StackGap> {
        let outcome = self.unwind(top, attr);
        let leaf = self.unwound.first()?.address;
        let first_user = self.out.iter().position(|entry| entry.address == leaf)?;
        let chain = self.out.split_off(first_user);
        self.add_unwound();
        let rest = wait_layout::rejoin(self.unwound, &chain);
        match outcome {
            End::Whole => {}
            _ if rest.first().is_some_and(|next| self.is_code(next)) => self.out.extend(rest),
            End::CopyTooShort { .. } if chain.len() < 3 || rest.len() + 1 == chain.len() => {
                return self.gap(GapCause::Reader(StackEnd::CopyTooShort));
            }
            _ => {}
        }
        None
    }

    fn add_caller_of_frameless(&mut self, raw: &Sample<'_>, attr: &Attr) {
        let mut user = raw.callchain.iter().skip_while(|&word| word != context::USER).skip(1);
        let Some(ip) = user.next() else { return };
        let Some(first_caller) = self.out.len().checked_sub(user.count()) else { return };
        let caller = self.unwinder(raw, attr).caller_of_frameless(ip);
        let is_new = |&it: &u64| self.out.get(first_caller).is_none_or(|at| at.address != it);
        if let Some(address) = caller.filter(is_new) {
            let location = self.locator.locate(misc::USER, address, true);
            self.out.insert(first_caller, StackEntry { address, location, unwound: false });
        }
    }

    fn unwinder<'s>(&self, sample: &'s Sample<'s>, attr: &'s Attr) -> Unwinder<'s>
    where
        'a: 's,
    {
        let Locator { recording, spaces, .. } = self.locator;
        Unwinder { symbolizer: &recording.names.symbolizer, mappings: &spaces.user, sample, attr }
    }

    fn unwind(&mut self, raw: &Sample<'_>, attr: &Attr) -> End {
        let chain: Vec<_> = raw.frame_pointer_chain.iter().collect();
        self.unwound.clear();
        self.unwinder(raw, attr).unwind(&chain, self.unwound)
    }

    fn add_unwound(&mut self) {
        for (index, &Frame { address, .. }) in self.unwound.iter().enumerate() {
            let location = self.locator.locate(misc::USER, address, index > 0);
            self.out.push(StackEntry { address, location, unwound: true });
        }
    }
}
