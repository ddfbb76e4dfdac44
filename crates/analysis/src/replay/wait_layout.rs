//! Samples of waits that keep their fields in unusual places.

use perfdata::attr::{field, software};
use perfdata::record::misc;
use perfdata::{Attr, Event, Sample, Words};

use super::unwinder::ABI_64;
use crate::StackEntry;
use crate::sample::Kind;

/// Rewrites a sample before it is resolved. Recent perf keeps a wait in the payload: pid and tid,
/// period, the length of the call chain, the chain, and the cgroup.
#[inline]
pub(super) fn unpack(event: &Event, sample: &mut Sample<'_>, mode: &mut u16) {
    if sample.raw.is_empty() || Kind::of(event) != Some(Kind::Blocked) {
        return;
    }
    let words = Words::new(sample.raw);
    let (Some(task), Some(period), Some(depth)) = (words.get(0), words.get(1), words.get(2)) else {
        return;
    };
    let Some(chain) = sample.raw[24..].get(..(depth as usize).saturating_mul(8)) else { return };
    (sample.pid, sample.tid, sample.period) = (task as u32, (task >> 32) as u32, period);
    sample.callchain = Words::new(chain);
    sample.ip = sample.callchain.get(1).unwrap_or(0);
    sample.cgroup = words.get(3 + depth as usize).unwrap_or(0);
    sample.raw = &[];
    *mode = misc::USER;
}

/// The top of the stack that comes with a frame-pointer chain, as a sample that can be unwound.
pub(super) fn stack_top<'a>(attr: &Attr, sample: &Sample<'a>) -> Option<(Sample<'a>, Attr)> {
    if attr.samples(field::REGS_USER) || attr.config != software::DUMMY {
        return None;
    }
    let (mask, rest) = sample.user_stack.split_first_chunk()?;
    let mask = u64::from_le_bytes(*mask);
    let (registers, user_stack) = rest.split_at_checked(8 * mask.count_ones() as usize)?;
    let top = Sample { regs_abi: ABI_64, user_regs: Words::new(registers), user_stack, ..*sample };
    Some((top, Attr { sample_regs_user: mask, ..*attr }))
}

/// The frames that come after the `unwound` ones in a frame-pointer `chain`, which lacks the
/// callers of functions that keep no frame. Both begin with the leaf.
pub(super) fn rejoin<'a>(unwound: &[unwind::Frame], chain: &'a [StackEntry]) -> &'a [StackEntry] {
    unwound.iter().fold(chain, |rest, frame| match rest.split_first() {
        Some((first, callers)) if first.address == frame.address => callers,
        _ => rest,
    })
}
