//! What each thread did and when, and where a critical path went, in few enough parts to draw.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use perfdata::extension::Span;
use rustc_hash::FxHashMap;

use super::charge::Paths;
use super::lanes::Lanes;
use super::walk::{Piece, State, Visitor, Walker};

/// Threads on the paths that are shown come on top.
const MOST_LANES: usize = 300;
const MOST_TURNS: usize = 100_000;
/// A lane has at least so many parts in all the time, and in each span that is shown.
const LEAST_DETAIL: u64 = 256;
const MOST_STRETCHES: usize = 2000;

/// A span's critical path: whose time it is, by lane, from its start on.
pub struct Route {
    pub span: Span,
    pub lane: usize,
    pub stretches: Vec<(usize, Range<u64>)>,
}

impl Visitor for Route {
    fn wait(&mut self, chain: u32, _: usize, _: Option<usize>) -> u32 {
        chain
    }

    fn piece(&mut self, Piece { life, time, .. }: Piece) {
        match self.stretches.last_mut().filter(|later| later.0 == life) {
            Some(later) => later.1.start = time.start,
            None => self.stretches.push((life, time)),
        }
    }
}

impl Route {
    /// Of very many stretches, it keeps the longest.
    pub fn of(paths: &Paths, span: Span) -> Option<Self> {
        let life = paths.recording.about.schedule.life_at(span.tid, span.end())?;
        let mut route = Self { span, lane: life, stretches: Vec::new() };
        let mut walker = Walker::new(paths.recording, &paths.threads);
        walker.follows_wakers = !paths.recording.about.schedule.is_goroutine(&span);
        walker.walk(life, span.start..span.end(), 0, &mut route);
        route.stretches.sort_by_key(|(_, time)| Reverse(time.end - time.start));
        route.stretches.truncate(MOST_STRETCHES);
        route.stretches.sort_by_key(|(_, time)| time.start);
        Some(route)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Turn {
    /// Not known or not chosen, running, blocked and runnable, in that order.
    pub times: [u64; 4],
    /// It is the sum of several short turns, so the order is lost.
    pub is_blend: bool,
}

impl Turn {
    fn length(&self) -> u64 {
        self.times.iter().sum()
    }
}

/// One thread's lane.
pub struct Sketch {
    pub lane: usize,
    /// They follow each other from the start of the sketched time.
    pub turns: Vec<Turn>,
}

impl Sketch {
    /// The busiest come first. Also returns how many chosen threads have none.
    pub fn all(lanes: &Lanes, time: Range<u64>, routes: &[Route]) -> (Vec<Self>, usize) {
        let mut close_ups = FxHashMap::<usize, Vec<Span>>::default();
        for route in routes {
            for lane in route.stretches.iter().map(|it| it.0).chain([route.lane]) {
                let spans = close_ups.entry(lane).or_default();
                spans.extend((spans.last() != Some(&route.span)).then_some(route.span));
            }
        }
        let wanted: BTreeSet<_> = lanes.chosen.iter().chain(close_ups.keys()).collect();
        let mut all: Vec<_> = wanted.into_iter().map(|&it| Self::exact(lanes, it, &time)).collect();
        all.retain(|it| !it.turns.is_empty() || close_ups.contains_key(&it.lane));
        all.sort_by_cached_key(|it| Reverse(it.turns.iter().map(|it| it.times[1]).sum::<u64>()));
        let (count, mut rank) = (all.len(), 0..);
        all.retain(|it| rank.next() < Some(MOST_LANES) || close_ups.contains_key(&it.lane));
        let left_out = count - all.len();

        let coarsest = time.end.saturating_sub(time.start) / LEAST_DETAIL;
        let mut shortest = 0;
        while shortest < coarsest && all.iter().map(|it| it.turns.len()).sum::<usize>() > MOST_TURNS
        {
            shortest = (2 * shortest).max(coarsest >> 10).clamp(1, coarsest);
            for sketch in &mut all {
                let close_ups = close_ups.get(&sketch.lane).map_or(&[][..], Vec::as_slice);
                sketch.blend(time.start, shortest, close_ups);
            }
        }
        (all, left_out)
    }

    fn exact(lanes: &Lanes, lane: usize, time: &Range<u64>) -> Self {
        let (mut turns, mut now, mut last_state) = (Vec::<Turn>::new(), time.start, usize::MAX);
        for spell in lanes.spells(lane) {
            let [start, end] =
                [spell.time.start, spell.time.end].map(|it| it.min(time.end).max(now));
            let state = match spell.state {
                _ if end <= start => continue,
                State::Running => 1,
                State::Blocked(_) => 2,
                State::Runnable(_) => 3,
            };
            if start > now || state <= last_state {
                turns.push(Turn { times: [start - now, 0, 0, 0], is_blend: false });
            }
            turns.last_mut().into_iter().for_each(|turn| turn.times[state] = end - start);
            (now, last_state) = (end, state);
        }
        Self { lane, turns }
    }

    fn blend(&mut self, mut now: u64, shortest: u64, close_ups: &[Span]) {
        now += self.turns.first().map_or(0, Turn::length);
        self.turns.dedup_by(|turn, before| {
            let time = now - before.length()..now + turn.length();
            now = time.end;
            let around =
                close_ups.iter().filter(|it| it.start < time.end && time.start <= it.end());
            let shortest = around.map(|it| it.length / LEAST_DETAIL).fold(shortest, u64::min);
            let blends = turn.length() < shortest && before.length() < shortest;
            if blends {
                let times = std::array::from_fn(|state| before.times[state] + turn.times[state]);
                *before = Turn { times, is_blend: true };
            }
            blends
        });
    }
}
