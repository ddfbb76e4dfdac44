//! Walks back from the end of a span, and says whose each stretch of it is.
//!
//! A thread's time is its own unless it is blocked. Then it is its waker's, until the wait's start.
//!
//! One case looks further. A parent that waits for several children is woken by each as it ends,
//! yet only the last holds it up. So that child takes the parent's earlier waits too, back to where
//! the parent started it. Without this, the path of a parallel build would hop among its jobs.

use std::ops::Range;

use perfdata::extension::{Pause, Waker};
use rustc_hash::FxHashMap;

use super::threads::Threads;
use crate::about::Schedule;
use crate::{Recording, StackId};

/// A child counts as one through so many generations.
const MOST_GENERATIONS: usize = 64;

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
    is_awaited_child: bool,
}

/// A child whose last act ended a wait of its parent.
struct AwaitedChild {
    life: usize,
    pause: usize,
    /// For a thread, the place of that wait. Memory that they share may tell it to stop, so only
    /// waits at the same place are surely for it.
    place: Option<StackId>,
}

pub(super) struct Walker<'a> {
    recording: &'a Recording<'a>,
    schedule: &'a Schedule,
    threads: &'a Threads,
    follows_wakers: bool,
    links: Vec<Link>,
    /// By life: its index in `links`.
    depths: Vec<Option<u32>>,
    /// By the life of the parent.
    children: FxHashMap<usize, Vec<AwaitedChild>>,
}

impl<'a> Walker<'a> {
    pub fn new(recording: &'a Recording<'a>, threads: &'a Threads, follows_wakers: bool) -> Self {
        let (schedule, depths) = (&recording.about.schedule, vec![None; threads.all.len()]);
        let (links, children) = Default::default();
        Self { recording, schedule, threads, follows_wakers, links, depths, children }
    }

    pub fn walk(&mut self, life: usize, span: Range<u64>, chain: u32, visitor: &mut impl Visitor) {
        self.children = FxHashMap::default();
        self.push(Link { life, since: span.start, chain, is_awaited_child: false });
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
                && let Some((waker, is_awaited_child)) = self.waker(life, pause, span.start)
            {
                let depth = self.depths[waker];
                match depth {
                    None => {
                        let chain = visitor.wait(chain, life, last);
                        self.push(Link { life: waker, since: start, chain, is_awaited_child });
                        continue;
                    }
                    Some(depth) if self.release_child(depth as usize) => continue,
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

    /// The path has led back to the link at `depth`. If it left there for an awaited child, this is
    /// where the parent started that child's work.
    fn release_child(&mut self, depth: usize) -> bool {
        let Some(child) = self.links.get(depth + 1).filter(|it| it.is_awaited_child).copied()
        else {
            return false;
        };
        let children = self.children.entry(self.links[depth].life).or_default();
        children.retain(|it| it.life != child.life);
        self.truncate(depth + 1);
        true
    }

    /// The thread that a sleep's time goes to, and whether that is in place of its real waker.
    fn waker(&mut self, life: usize, index: usize, span_start: u64) -> Option<(usize, bool)> {
        let pause = self.schedule.lives[life].pauses.get(index).filter(|_| self.follows_wakers)?;
        let waker = match pause.waker {
            Waker::Fork(tid) => return Some((self.schedule.life_at(tid, pause.woken)?, false)),
            Waker::Thread(tid) | Waker::Exit(tid) => self.schedule.life_at(tid, pause.woken)?,
            _ => return None,
        };
        let place = || self.threads.row_of(life, index).map(|row| row.stack);
        let awaited = self.children.get(&life).map_or(&[][..], Vec::as_slice);
        let is_for = |it: &&AwaitedChild| it.place.is_none() || it.place == place();
        if let Some(child) = awaited.iter().find(is_for) {
            return Some((child.life, child.pause != index));
        }
        if self.is_child(waker, life, span_start) {
            let pid = |life: usize| self.recording.thread(self.threads.all[life].thread).pid;
            let is_process = matches!(pause.waker, Waker::Exit(_)) && pid(waker) != pid(life);
            let place = place().filter(|_| !is_process);
            if is_process || place.is_some() && self.is_last_act(waker, pause) {
                let child = AwaitedChild { life: waker, pause: index, place };
                self.children.entry(life).or_default().push(child);
            }
        }
        Some((waker, false))
    }

    /// Whether `parent` started it, or an ancestor of it, since that time.
    fn is_child(&self, life: usize, parent: usize, since: u64) -> bool {
        let parent_of = |&life: &usize| {
            let (born, tid) = self.schedule.lives[life].birth().filter(|it| it.0 >= since)?;
            self.schedule.life_at(tid, born)
        };
        let ancestors = std::iter::successors(parent_of(&life), parent_of);
        ancestors.take(MOST_GENERATIONS).any(|ancestor| ancestor == parent)
    }

    /// Whether the waker ends without another sleep.
    fn is_last_act(&self, waker: usize, ended: &Pause) -> bool {
        let pauses = &self.schedule.lives[waker].pauses;
        let later = &pauses[pauses.partition_point(|pause| pause.left < ended.woken)..];
        later.len() <= MOST_GENERATIONS && later.iter().all(|it| it.waker == Waker::Preempted)
    }
}
