//! Finding the other watchers, and the memory that all of them agree on (`bpf/hub.h`).
//!
//! Nothing is pinned. Each newcomer makes a hub and then takes the one with the lowest id, which
//! those who arrive together agree on. It lives until its last watcher has gone.

use std::io;
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use rustix::mm::ProtFlags;

use super::skeleton::types::hub;
use crate::sys::Cause;
use crate::sys::bpf::{self, Object};
use crate::sys::memory::Mapping;

crate::sys::include_skeleton!(rendezvous, "rendezvous");

pub struct Hub {
    map: OwnedFd,
    memory: Mapping,
    pub token: u64,
    _token_map: OwnedFd,
}

/// Proof that the hub's lock is ours.
pub struct Locked<'a>(&'a Hub);

macro_rules! fields {
    (words: $($word:ident)*; arrays: $($array:ident)*) => {
        impl Hub {
            $(pub fn $word(&self) -> &AtomicU64 {
                &self.memory.words()[offset_of!(hub, $word) / 8]
            })*
            $(pub fn $array(&self) -> &[AtomicU64] {
                &self.memory.words()[offset_of!(hub, $array) / 8..][..length(|hub| hub.$array)]
            })*
        }
    };
}

fields! {
    words: lock reads_times switch_events count_tasks follow_forks count_cgroups split_cgroups
        count_users seed_mask seed_processes seed_until_exec
        cgroups_born hotplug_steps cpus_revived switches_missed tasks_lost cgroups_lost;
    arrays: watchers objects event_keys event_users seed_ids users
}

fn length<const N: usize>(_field: fn(&hub) -> [u64; N]) -> usize {
    N
}

impl Hub {
    /// Without `may_share`, which takes CAP_SYS_ADMIN, the hub is a new one that nobody will join.
    pub fn find(may_share: bool) -> Result<Self, Cause> {
        let mut place = MaybeUninit::uninit();
        let mut open = rendezvous::RendezvousSkelBuilder::default().open(&mut place)?;
        open.maps.perfbee_hub_v2.set_max_entries(if may_share { 1 } else { 2 })?;
        let maps = &open.load()?.maps;
        let token_map = maps.perfbee_token.as_fd().try_clone_to_owned()?;
        let ours = maps.perfbee_hub_v2.as_fd();
        let oldest = if may_share { oldest_like(ours)? } else { None };
        let map = oldest.map_or_else(|| ours.try_clone_to_owned(), Ok)?;
        let memory = Mapping::new(&map, 0, size_of::<hub>(), ProtFlags::READ | ProtFlags::WRITE)?;
        let token = bpf::map_info(token_map.as_fd())?.id.into();
        Ok(Self { map, memory, token, _token_map: token_map })
    }

    /// Takes the lock from an owner that was killed. `None` if a live one keeps it for too long.
    pub fn lock_within(&self, patience: Duration) -> Option<Locked<'_>> {
        let deadline = Instant::now() + patience;
        loop {
            let owner = self.lock().load(SeqCst);
            if (owner == 0 || !lives(owner))
                && self.lock().compare_exchange(owner, self.token, SeqCst, SeqCst).is_ok()
            {
                return Some(Locked(self));
            }
            if Instant::now() >= deadline {
                return None;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// A bit for each slot whose watcher was killed.
    pub fn dead_watchers(&self) -> u64 {
        let tokens = self.watchers().iter().map(|token| token.load(SeqCst)).enumerate();
        tokens.filter(|&(_, token)| token != 0 && !lives(token)).map(|(slot, _)| 1 << slot).sum()
    }
}

impl AsFd for Hub {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}

impl Locked<'_> {
    /// Forgets what earlier watchers left.
    pub fn clear(&self) {
        let others =
            self.0.memory.words().iter().filter(|word| !std::ptr::eq(*word, self.0.lock()));
        others.for_each(|word| word.store(0, SeqCst));
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.0.lock().store(0, SeqCst);
    }
}

fn lives(token: u64) -> bool {
    !Object::Map.open(token as u32).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

fn oldest_like(ours: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
    // Where any user may make a map, it still takes CAP_BPF to give it BTF.
    let shape = |map: &bpf::bpf_map_info| {
        (map.name, map.type_, map.value_size, map.max_entries, map.map_flags, map.btf_id != 0)
    };
    let ours = bpf::map_info(ours)?;
    for id in Object::Map.ids()?.into_iter().take_while(|&id| id < ours.id) {
        if let Ok(map) = Object::Map.open(id)
            && shape(&bpf::map_info(map.as_fd())?) == shape(&ours)
        {
            return Ok(Some(map));
        }
    }
    Ok(None)
}
