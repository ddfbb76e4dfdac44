//! Estimating a program's events from the samples whose kernel stack has its code.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use perfdata::attr::{field, flag};
use perfdata::record::kind;
use perfdata::{Attr, RawRecord, Record, Sample};
use rustc_hash::FxHashMap;

use crate::counters::event_array::open_if_present;
use crate::sys::settings::sysctl;
use crate::sys::{PerfEvent, Ring, bpf};

/// Not a multiple of any timer's rate.
const FREQUENCY: i64 = 1999;
const RING_BYTES: usize = 512 << 10;
const FIELDS: u64 = field::IDENTIFIER | field::PERIOD | field::CALLCHAIN;

pub struct Sampler {
    attrs: Vec<Attr>,
    cpus: Vec<Cpu>,
    /// The index in `attrs` of each id that the kernel gave.
    index_of: FxHashMap<u64, usize>,
    /// Sorted, each with the key of its program.
    code: Vec<(Range<u64>, u32)>,
    estimates: FxHashMap<(u32, usize), Estimate>,
    lost_any: bool,
}

struct Cpu {
    ring: Ring,
    _others: Vec<PerfEvent>,
}

#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub value: f64,
    variance: f64,
}

impl Estimate {
    pub fn error(self) -> f64 {
        self.variance.sqrt()
    }
}

impl Sampler {
    pub fn new(events: impl Iterator<Item = Attr>) -> Self {
        let highest = sysctl("kernel.perf_event_max_sample_rate").unwrap_or(FREQUENCY);
        let sampling = |mut attr: Attr| {
            attr.set(
                flag::FREQ | flag::WATERMARK | flag::EXCLUDE_USER | flag::EXCLUDE_CALLCHAIN_USER,
                true,
            );
            let (sample_period, wakeup) = (FREQUENCY.min(highest) as u64, RING_BYTES as u32 / 4);
            Attr { sample_period, wakeup, sample_type: FIELDS, ..attr }
        };
        Self {
            attrs: events.map(sampling).collect(),
            cpus: Vec::new(),
            index_of: FxHashMap::default(),
            code: Vec::new(),
            estimates: FxHashMap::default(),
            lost_any: false,
        }
    }

    /// Credits the program's samples to `key`. Returns false if the kernel hides where its code is.
    /// The program must stay loaded, or another could get its addresses.
    pub fn add(&mut self, program: BorrowedFd<'_>, key: u32) -> io::Result<bool> {
        let functions = bpf::program_info(program)?.nr_jited_ksyms;
        let (mut starts, mut lengths) =
            (vec![0_u64; functions as usize], vec![0_u32; functions as usize]);
        let mut info = bpf::bpf_prog_info {
            nr_jited_ksyms: functions,
            jited_ksyms: starts.as_mut_ptr() as u64,
            nr_jited_func_lens: functions,
            jited_func_lens: lengths.as_mut_ptr() as u64,
            ..Default::default()
        };
        // SAFETY: both pointers are to vectors of the lengths given.
        unsafe { bpf::fill(program, &mut info) }?;
        let known = self.code.len();
        let functions =
            starts.into_iter().zip(lengths).filter(|&(start, length)| start != 0 && length != 0);
        self.code.extend(functions.map(|(start, length)| (start..start + u64::from(length), key)));
        self.code.sort_by_key(|(range, _)| range.start);
        Ok(self.code.len() > known)
    }

    /// For a CPU that has no events yet, or frozen ones. An event that cannot sample is left out.
    pub fn open_cpu(&mut self, cpu: u32) -> io::Result<()> {
        self.drain();
        self.cpus.retain(|known| known.ring.cpu != cpu);
        let mut events = Vec::new();
        for (index, attr) in self.attrs.iter().enumerate() {
            if let Some(event) = open_if_present(attr, cpu)? {
                self.index_of.insert(event.id()?, index);
                events.push(event);
            }
        }
        // The first is the clock, which any CPU that is online has.
        if !events.is_empty() {
            let ring = Ring::map(events.remove(0), cpu, RING_BYTES)?;
            events.iter().try_for_each(|event| event.set_output(&ring.owner))?;
            self.cpus.push(Cpu { ring, _others: events });
        }
        Ok(())
    }

    pub fn wake_fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus.iter().map(|cpu| cpu.ring.owner.as_fd())
    }

    pub fn drain(&mut self) {
        let mut records = Vec::new();
        for cpu in &mut self.cpus {
            let before = records.len();
            cpu.ring.drain(&mut records);
            // The kernel would tell of the loss only with the next sample.
            self.lost_any |= records.len() - before > RING_BYTES - RING_BYTES / 64;
        }
        let layout = Attr { sample_type: FIELDS, ..Attr::default() };
        for raw in RawRecord::all(&records) {
            if raw.kind != kind::SAMPLE {
                self.lost_any |=
                    matches!(Record::parse(raw), Ok(Record::Lost { .. } | Record::Throttle));
            } else if let Ok(sample) = Sample::parse(raw.body, &layout) {
                self.credit(&sample);
            }
        }
    }

    fn credit(&mut self, sample: &Sample) {
        let Some(&index) = self.index_of.get(&sample.id) else { return };
        let owner = |address| {
            let (range, key) =
                self.code.get(self.code.partition_point(|(range, _)| range.end <= address))?;
            range.contains(&address).then_some(*key)
        };
        let mut keys: Vec<u32> = sample.callchain.iter().filter_map(owner).collect();
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            let (estimate, period) =
                (self.estimates.entry((key, index)).or_default(), sample.period as f64);
            estimate.value += period;
            estimate.variance += period * period;
        }
    }

    /// The estimates since the last call, by key and event, and whether samples were lost.
    pub fn take(&mut self) -> (FxHashMap<(u32, usize), Estimate>, bool) {
        self.drain();
        (std::mem::take(&mut self.estimates), std::mem::take(&mut self.lost_any))
    }
}
