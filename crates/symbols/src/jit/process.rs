//! One process that compiles code, among those that had its pid, and what its look-ups came to.

use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use super::image::{Hit, JitImage};
use super::missing::runtime_flag;
use crate::ImageId;
use crate::flag::Flag;
use crate::problems::{Finding, Problem};
use crate::search::Search;

/// How often a live view looks for functions that are new.
pub const REREAD_AFTER: Duration = Duration::from_millis(250);
const REREAD_AFTER_MISS: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Parent {
    pub id: ImageId,
    pub forked: u64,
    /// The child's `exec`, which ends what it inherited.
    pub replaced: Option<u64>,
}

#[derive(Default)]
pub struct Process {
    pub pid: u32,
    pub parent: Option<Parent>,
    pub exited: Option<u64>,
    /// Sweeps since it exited or was last asked about.
    pub idle: u8,
    /// A look-up writes to it only to read on in a file that may have grown.
    image: RwLock<JitImage>,
    is_used: Flag,
    named_any: Flag,
    missed: Witness,
    doubted: Witness,
}

/// The name of the thread that a notice speaks of: the earliest, but one that tells the runtime
/// before one that does not.
#[derive(Default)]
struct Witness(RwLock<Option<(bool, u64, String)>>);

impl Witness {
    fn offer(&self, is_vague: bool, time: u64, comm: &str) {
        let is_better = |known: &Option<(bool, u64, String)>| {
            known.as_ref().is_none_or(|it| (is_vague, time, comm) < (it.0, it.1, &it.2))
        };
        if self.0.read().is_ok_and(|known| is_better(&known))
            && let Ok(mut known) = self.0.write()
            && is_better(&known)
        {
            *known = Some((is_vague, time, comm.into()));
        }
    }

    fn comm(&self) -> Option<String> {
        Some(self.0.read().ok()?.clone()?.2)
    }
}

impl Process {
    pub fn new(pid: u32) -> Self {
        Self { pid, image: JitImage::new(pid).into(), ..Self::default() }
    }

    pub fn image(&self) -> RwLockReadGuard<'_, JitImage> {
        self.image.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn image_mut(&mut self) -> &mut JitImage {
        self.image.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// The image, with its files as they were at most `age` ago.
    pub fn fresh_image(&self, age: Duration, search: &Search) -> RwLockReadGuard<'_, JitImage> {
        if let Some(fresh) = Some(self.image()).filter(|image| image.is_fresh(age)) {
            return fresh;
        }
        if let Some(mut image) = self.image.write().ok().filter(|image| !image.is_fresh(age)) {
            image.read_files(search);
        }
        self.image()
    }

    pub fn find(&self, address: u64, time: u64, search: &Search) -> Option<Hit> {
        self.is_used.raise();
        [REREAD_AFTER, REREAD_AFTER_MISS]
            .into_iter()
            .find_map(|age| self.fresh_image(age, search).find(address, time))
    }

    /// Keeps what is doubtful about a look-up for its thread `comm`.
    pub fn note(&self, hit: Option<&Hit>, time: u64, comm: Option<&str>) {
        match (hit, comm) {
            (Some(hit), _) => {
                self.named_any.raise();
                if hit.is_ambiguous {
                    self.doubted.offer(false, time, comm.unwrap_or("a process"));
                }
            }
            (None, Some(comm)) if !self.named_any.is_raised() => {
                self.missed.offer(runtime_flag(comm).is_none(), time, comm);
            }
            (None, _) => {}
        }
    }

    pub fn problems(&self, search: &Search) -> impl Iterator<Item = Finding> {
        let named = |comm: &str| format!("{comm} (pid {})", self.pid);
        // A map that names nothing was left by an earlier process with the pid.
        let missing = self.missed.comm().filter(|_| !self.named_any.is_raised()).map(|comm| {
            let advice = self.image().advice(&comm, search);
            Problem::MissingJitMap.in_process(self.pid, format!("{}: {advice}", named(&comm)))
        });
        let ambiguous = self
            .doubted
            .comm()
            .map(|comm| Problem::AmbiguousJitMap.in_process(self.pid, named(&comm)));
        missing.into_iter().chain(ambiguous)
    }

    /// Drops what can be read again, unless it was asked about since the last sweep.
    pub fn sweep(&mut self) {
        let is_used = self.is_used.take();
        if !is_used {
            self.image_mut().forget_files();
        }
        self.idle = if is_used || self.exited.is_none() { 0 } else { self.idle.saturating_add(1) };
        self.parent.take_if(|parent| parent.replaced.is_some());
        (self.missed, self.doubted) = Default::default();
    }
}
