//! `-u`: tells the samples of one user's threads from those of the rest of the machine.

use std::mem::MaybeUninit;
use std::ops::Range;

use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags};
use rustc_hash::FxHashMap;

use crate::sys::{Cause, Plain, bpf, clock, load};

crate::sys::include_skeleton!(skeleton, "user_threads");

pub struct UserThreads {
    skeleton: skeleton::UserThreadsSkel<'static>,
    clockid: i32,
    /// What to add to a sample's time, to get the monotonic one.
    offset: u64,
    /// When each thread that was asked about in this round was the user's.
    stays: FxHashMap<u32, Range<u64>>,
}

impl UserThreads {
    pub fn follow(user: u32, clockid: i32) -> Result<Self, Cause> {
        load::prepare()?;
        // The skeleton borrows a place for one pointer.
        let place = Box::leak(Box::new(MaybeUninit::uninit()));
        let mut open = skeleton::UserThreadsSkelBuilder::default().open(place)?;
        open.maps.rodata_data.iter_mut().for_each(|constants| constants.user = user);
        open.maps.targets.set_max_entries(1)?;
        let mut skeleton = open.load()?;
        skeleton.attach()?;
        skeleton.links.perfbee_u_seed.as_ref().map(bpf::iterate).transpose()?;
        Ok(Self { skeleton, clockid, offset: 0, stays: FxHashMap::default() })
    }

    /// Call it once the rings are copied, when the kernel's table covers all that they held.
    pub fn begin_round(&mut self) {
        self.stays.clear();
        if self.clockid != libc::CLOCK_MONOTONIC {
            let theirs = clock::now(self.clockid);
            self.offset = clock::now(libc::CLOCK_MONOTONIC).wrapping_sub(theirs);
        }
    }

    pub fn has_now(&mut self, tid: u32) -> bool {
        self.begin_round();
        self.has(tid, clock::now(self.clockid))
    }

    pub fn has(&mut self, tid: u32, time: u64) -> bool {
        let look_up = || {
            let stay =
                self.skeleton.maps.stays.lookup(&tid.to_ne_bytes(), MapFlags::ANY).ok()??;
            let mut words = &stay[..];
            Some(u64::take(&mut words)?..u64::take(&mut words)?)
        };
        let stay = self.stays.entry(tid).or_insert_with(|| look_up().unwrap_or_default());
        stay.contains(&time.wrapping_add(self.offset))
    }
}
