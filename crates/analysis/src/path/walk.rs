//! Walks back from the end of a span, and says whose each stretch of it is.
//!
//! A thread's time is its own unless it is blocked. Then it is its waker's, until the wait's start.
//!
//! Some wakers take earlier waits too, back to where the waiter set them to work: see `stand_in`.

use std::ops::Range;

use perfdata::extension::Waker;
use rustc_hash::FxHashMap;

use super::stand_in::{Takes, takes};
use super::threads::Threads;
use crate::Recording;
use crate::about::Schedule;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    /// With the index of the pause.
    Runnable(usize),
    Blocked(usize),
}

pub(super) struct Piece {
    pub life: usize,
    pub state: State,
    pub time: Range<u64>,
    /// The threads that wait for it, as [`Visitor::wait`] numbered them.
    pub chain: u32,
}

pub(super) trait Visitor {
    /// Adds a thread to a chain. It is in this pause, or with `None` not yet born.
    fn wait(&mut self, chain: u32, life: usize, pause: Option<usize>) -> u32;
    /// The pieces come from the last to the first, and leave no gap.
    fn piece(&mut self, piece: Piece);
}

#[derive(Clone, Copy)]
struct Link {
    life: usize,
    /// It has the path back to this time.
    since: u64,
    chain: u32,
    /// It stands in for the waker of the link before it.
    stands_in: bool,
}

/// A waker that takes earlier waits of the thread that it woke, too.
struct Awaited {
    life: usize,
    /// The wait that it ended.
    pause: usize,
    takes: Takes,
}

pub(super) struct Walker<'a> {
    recording: &'a Recording<'a>,
    schedule: &'a Schedule,
    threads: &'a Threads,
    pub follows_wakers: bool,
    links: Vec<Link>,
    /// By life: its index in `links`.
    depths: Vec<Option<u32>>,
    /// By the life of the waiter.
    awaited: FxHashMap<usize, Vec<Awaited>>,
}

impl<'a> Walker<'a> {
    pub fn new(recording: &'a Recording<'a>, threads: &'a Threads) -> Self {
        let (schedule, depths) = (&recording.about.schedule, vec![None; threads.all.len()]);
        let (links, awaited) = Default::default();
        Self { recording, schedule, threads, follows_wakers: false, links, depths, awaited }
    }

    pub fn walk(&mut self, life: usize, span: Range<u64>, chain: u32, visitor: &mut impl Visitor) {
        self.awaited = FxHashMap::default();
        self.push(Link { life, since: span.start, chain, stands_in: false });
        let mut now = span.end;
        while let Some(Link { life, since, chain, .. }) = self.links.last().copied() {
            if now <= since {
                self.truncate(self.links.len() - 1);
                continue;
            }
            let thread = &self.schedule.lives[life];
            let last = thread.pauses.partition_point(|pause| pause.left < now).checked_sub(1);
            let (state, start) = match last.map(|index| (index, &thread.pauses[index])) {
                None if thread.birth().is_none() => (State::Running, since),
                None => (State::Blocked(0), since),
                Some((_, pause)) if pause.resumed < now => (State::Running, pause.resumed),
                Some((index, pause)) if pause.woken < now => (State::Runnable(index), pause.woken),
                Some((index, pause)) => (State::Blocked(index), pause.left),
            };
            let start = start.max(since);
            if let State::Blocked(pause) = state
                && let Some((waker, stands_in)) = self.waker(life, pause, span.start)
            {
                let depth = self.depths[waker];
                match depth {
                    None => {
                        let chain = visitor.wait(chain, life, last);
                        self.push(Link { life: waker, since: start, chain, stands_in });
                        continue;
                    }
                    Some(depth) if self.release(depth as usize) => continue,
                    // Threads cannot wake each other in a ring, unless records are missing.
                    Some(_) => {}
                }
            }
            visitor.piece(Piece { life, state, time: start..now, chain });
            now = start;
        }
    }

    fn push(&mut self, link: Link) {
        self.depths[link.life] = Some(self.links.len() as u32);
        self.links.push(link);
    }

    fn truncate(&mut self, len: usize) {
        self.links.drain(len..).for_each(|link| self.depths[link.life] = None);
    }

    /// The path has led back to the link at `depth`. If it left there for a stand-in, this is where
    /// the waiter started that one's work.
    fn release(&mut self, depth: usize) -> bool {
        let Some(next) = self.links.get(depth + 1).filter(|it| it.stands_in).copied() else {
            return false;
        };
        self.awaited.entry(self.links[depth].life).or_default().retain(|it| it.life != next.life);
        self.truncate(depth + 1);
        true
    }

    /// The thread that a sleep's time goes to, and whether that is in place of its real waker.
    fn waker(&mut self, life: usize, index: usize, span_start: u64) -> Option<(usize, bool)> {
        let (schedule, threads) = (self.schedule, self.threads);
        let pauses = &schedule.lives[life].pauses;
        let pause = pauses.get(index).filter(|_| self.follows_wakers)?;
        let waker = pause.waker.thread().and_then(|tid| schedule.life_at(tid, pause.woken));
        if matches!(pause.waker, Waker::Fork(_)) {
            return Some((waker?, false));
        }
        let place = || threads.row_of(life, index).map(|row| row.stack);
        if let Some(awaited) = self.awaited.get_mut(&life) {
            awaited.retain(|it| match it.takes {
                Takes::TimeoutsAt(at) => {
                    it.pause == index || pause.waker == Waker::Timer && place() == Some(at)
                }
                Takes::AnyWait | Takes::WaitsAt(_) => true,
            });
            let takes = |it: &&Awaited| match it.takes {
                Takes::AnyWait => waker.is_some(),
                Takes::WaitsAt(at) => waker.is_some() && place() == Some(at),
                Takes::TimeoutsAt(_) => true,
            };
            if let Some(first) = awaited.iter().find(takes) {
                return Some((first.life, first.pause != index));
            }
        }
        let waker = waker?;
        let takes = takes(self.recording, threads, (life, index), waker, span_start);
        if let Some(takes) = takes {
            self.awaited.entry(life).or_default().push(Awaited {
                life: waker,
                pause: index,
                takes,
            });
        }
        Some((waker, false))
    }
}
