//! Takes a few samples of a hardware counter, to see whether they get their copies.

use perfdata::attr::{field, flag, kind};
use perfdata::record::kind::SAMPLE;
use perfdata::{Attr, RawRecord, Sample};

use super::pieces::{Claim, IP_AND_SP, Side};
use crate::sys::perf_event::join_recording;
use crate::sys::{PerfEvent, Ring, Watch, clock};

const CYCLES_FOR_A_SAMPLE: u64 = 500_000;
const SAMPLES: usize = 3;
/// Of this thread's CPU time. On a hybrid CPU, it may be on a core that lacks the counter.
const PATIENCE_NS: u64 = 20_000_000;

/// Each sample's CPU, and what tells its copy. `None` if the counter cannot be had.
pub fn sample_ourselves(clockid: i32, side: Side) -> Option<Vec<(u32, Claim)>> {
    let mut attr = Attr {
        kind: kind::HARDWARE,
        sample_period: CYCLES_FOR_A_SAMPLE,
        sample_type: field::REGS_USER,
        sample_regs_user: IP_AND_SP.iter().map(|number| 1 << number).sum(),
        flags: flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV,
        ..Attr::default()
    };
    join_recording(&mut attr, clockid);
    let counter = PerfEvent::open(&attr, Watch::Thread { tid: 0, cpu: None }, None).ok()?;
    let mut ring = Ring::map(counter, 0, rustix::param::page_size()).ok()?;
    let spent = || clock::now(libc::CLOCK_THREAD_CPUTIME_ID);
    let (end, mut records) = (spent() + PATIENCE_NS, Vec::new());
    while RawRecord::all(&records).count() < SAMPLES && spent() < end {
        // Only the cycles outside the kernel count.
        (0..1000).for_each(|_| _ = ring.drain(&mut records));
    }
    let claim = |raw: RawRecord<'_>| {
        let sample = Sample::parse(raw.body, &attr).ok().filter(|_| raw.kind == SAMPLE)?;
        let [ip, sp] = IP_AND_SP.map(|number| sample.user_register(&attr, number));
        let Sample { cpu, time, tid, .. } = sample;
        Some((cpu, Claim { event: 0, side, time, tid, ip: ip?, sp: sp? }))
    };
    Some(RawRecord::all(&records).filter_map(claim).collect())
}
