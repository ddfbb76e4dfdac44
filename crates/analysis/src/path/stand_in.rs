//! Which wakers stand in for those of a thread's earlier waits.
//!
//! - A thread that waits for several others is woken by each in turn, yet only the last holds it up.
//!   Without this, the path of a parallel build would hop among its jobs.
//! - A wait that times out and begins again is one wait. PostgreSQL looks for a deadlock after a
//!   second, and Python asks for its lock anew every 5 ms.
//!
//! A helper that is told to stop, through memory or a file, also ends last, and holds nobody up.

use perfdata::extension::{Pause, Waker};

use super::threads::Threads;
use crate::about::Schedule;
use crate::{Recording, StackId};

/// So many generations, or pauses, are looked through.
const MOST_STEPS: usize = 64;
/// A thread was told to stop if the wait for its end is a smaller part of its life than one in this.
const BRIEF: u64 = 20;
/// So many timers in its last pauses make a poller.
const POLLS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    /// Any wait that a thread ended.
    AnyWait,
    /// Those of them at this place.
    WaitsAt(StackId),
    /// Those that a timer ended at this place, with no other sleep since.
    TimeoutsAt(StackId),
}

/// What else `waker` takes, which ended the pause at `index` in a span that began at `since`.
pub(super) fn takes(
    recording: &Recording,
    threads: &Threads,
    (life, index): (usize, usize),
    waker: usize,
    since: u64,
) -> Option<Takes> {
    let schedule = &recording.about.schedule;
    let (waiter, pause) = (&schedule.lives[life], &schedule.lives[life].pauses[index]);
    let place = || threads.row_of(life, index).map(|row| row.stack);
    let others = &schedule.lives[waker].pauses;
    let (before, after) = others.split_at(others.partition_point(|it| it.left < pause.woken));
    let is_sleep = |it: &&Pause| it.waker != Waker::Preempted;
    let has_ended = after.len() <= MOST_STEPS && !after.iter().any(|it| is_sleep(&it));
    if is_child(schedule, waker, life, since) && !is_poller(schedule, before, pause) {
        let pid = |life: usize| recording.thread(threads.all[life].thread).pid;
        let age = pause.woken.saturating_sub(before.first().map_or(0, |birth| birth.left));
        if matches!(pause.waker, Waker::Exit(_)) && pid(waker) != pid(life)
            || has_ended && length(pause) >= age / BRIEF
        {
            return Some(Takes::AnyWait);
        }
        if has_ended {
            return place().map(Takes::WaitsAt);
        }
    }
    let mut recent = before.iter().rev().take(MOST_STEPS).take_while(|it| it.woken >= since);
    match waiter.pauses[..index].iter().rfind(is_sleep)?.waker {
        Waker::Timer => place().map(Takes::TimeoutsAt),
        earlier @ Waker::Thread(_) if earlier != pause.waker => {
            let was_given_work = recent.any(|it| it.waker.thread() == Some(waiter.tid));
            place().filter(|_| was_given_work).map(Takes::WaitsAt)
        }
        _ => None,
    }
}

fn length(pause: &Pause) -> u64 {
    pause.woken - pause.left
}

/// Whether `parent` started it, or an ancestor of it, since that time.
fn is_child(schedule: &Schedule, life: usize, parent: usize, since: u64) -> bool {
    let parent_of = |&life: &usize| {
        let (born, tid) = schedule.lives[life].birth().filter(|it| it.0 >= since)?;
        schedule.life_at(tid, born)
    };
    let ancestors = std::iter::successors(parent_of(&life), parent_of);
    ancestors.take(MOST_STEPS).any(|ancestor| ancestor == parent)
}

/// Whether the thread with these pauses woke by a timer again and again, and ended the wait within a
/// turn or two. A script does its sleeping in children.
fn is_poller(schedule: &Schedule, pauses: &[Pause], wait: &Pause) -> bool {
    let is_timed = |pause: &&Pause| match pause.waker {
        Waker::Exit(tid) => schedule.life_at(tid, pause.woken).is_some_and(|child| {
            schedule.lives[child]
                .pauses
                .iter()
                .rev()
                .take(MOST_STEPS)
                .any(|it| it.waker == Waker::Timer)
        }),
        waker => waker == Waker::Timer,
    };
    let last = pauses.iter().rev().take(MOST_STEPS);
    let turns: Vec<_> = last.filter(is_timed).take(POLLS).map(length).collect();
    turns.len() == POLLS && turns.iter().all(|turn| length(wait) / 2 <= *turn)
}
