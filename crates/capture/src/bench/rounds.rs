//! Times the programs in rounds, in which they take turns.
//!
//! Each round has new loads. Where code and maps lie, and a hash table's seed, move a time by
//! several percent, and that must show as noise and not as a change.

use std::time::{Duration, Instant};

use perfdata::extension::{Notice, NoticeCode};

use super::first_pass::{Differences, LONG_PASS};
use super::hook::Output;
use super::instance::Instance;
use super::overhead::{Probe, empty_time};
use super::packets::TURN;
use super::setup::Bench;
use super::tally::{Round, Tally};
use crate::sys::Cause;

const WANTED_ROUNDS: u32 = 16;
const LONGEST_ROUND: Duration = Duration::from_millis(200);
/// How many times the duration it may go on for more rounds, or for an answer.
const PATIENCE: u32 = 4;
/// With fewer packets, a pass on a new load is much slowed by its cold start.
const WARM_PASS: usize = 1000;

impl Bench {
    /// Takes about `duration`, or longer while `is_clear` says that the times so far are no answer.
    pub fn measure(
        &mut self,
        duration: Duration,
        is_clear: impl Fn(&[&Tally]) -> bool,
    ) -> Result<Differences, Cause> {
        let slice = (duration / WANTED_ROUNDS / 2).min(LONGEST_ROUND);
        let instances = self.instances(0)?;
        let mut start = Instant::now();
        let (differences, first) = self.first_pass(&instances)?;
        let mut count = 0;
        if self.packets.count() >= LONG_PASS {
            self.finish_round(&instances, first, slice)?;
            count += 1;
        } else {
            start = Instant::now();
        }
        drop(instances);
        loop {
            let instances = self.instances(count + 1)?;
            if let Some(rounds) = self.passes(&instances, slice)? {
                self.finish_round(&instances, rounds, slice)?;
                count += 1;
            }
            let elapsed = start.elapsed();
            let is_late = elapsed >= duration * (PATIENCE - 1);
            let is_enough = count >= WANTED_ROUNDS || (is_late && count >= 2);
            if elapsed >= duration && is_enough {
                self.sides.iter_mut().for_each(|side| side.tally.settle());
                let is_over = elapsed >= duration * 2 * PATIENCE && count >= 6;
                if is_over || is_clear(&self.tallies()) {
                    self.add_notices();
                    return Ok(differences);
                }
            }
        }
    }

    /// The order of loading changes from round to round.
    fn instances(&mut self, round: u32) -> Result<Vec<Instance>, Cause> {
        let (count, first) = (self.sides.len(), round as usize % self.sides.len());
        let instances = (0..count).map(|turn| self.instance((first + turn) % count));
        let mut instances = instances.collect::<Result<Vec<_>, _>>()?;
        instances.rotate_right(first);
        Ok(instances)
    }

    /// `None` if the maps could not be put back between the passes. That is not tried again.
    fn passes(
        &mut self,
        instances: &[Instance],
        time: Duration,
    ) -> Result<Option<Vec<Round>>, Cause> {
        let new_rounds = || instances.iter().map(|_| Round::default()).collect::<Vec<_>>();
        let mut rounds = new_rounds();
        if self.sides.iter().any(|side| side.undo.is_none()) {
            return self.take_turns(instances, &mut rounds, false).map(|()| Some(rounds));
        }
        let strays: Vec<_> = self.sides.iter().map(|side| side.tally.strays).collect();
        // This warms the new loads up.
        self.take_turns(instances, &mut new_rounds(), true)?;
        let start = Instant::now();
        while rounds[0].times.is_empty() || start.elapsed() < time {
            self.take_turns(instances, &mut rounds, true)?;
        }
        for ((side, instance), strays) in self.sides.iter_mut().zip(instances).zip(strays) {
            // An LRU map's order of eviction cannot be read, and shows only in the verdicts.
            let has_lru = instance.object.maps().any(|map| map.1.evicts());
            let has_strayed = has_lru && side.tally.strays > strays;
            if side.undo.take_if(|undo| has_strayed || !undo.has_worked(&instance.object)).is_some()
            {
                side.tally.strays = strays;
            }
        }
        Ok(self.sides.iter().all(|side| side.undo.is_some()).then_some(rounds))
    }

    /// One pass, or with a short capture that can be undone, as many as fill a turn.
    fn take_turns(
        &mut self,
        instances: &[Instance],
        rounds: &mut [Round],
        undoes: bool,
    ) -> Result<(), Cause> {
        let Self { hook, sides, packets, empty, .. } = self;
        let passes = if undoes { (TURN / packets.count()).max(1) } else { 1 };
        let mut turn = rounds[0].empty.len();
        packets.each_batch(|batch| {
            // Whoever follows the reading of a batch is at a disadvantage.
            turn += 1;
            for at in (0..sides.len()).map(|place| (place + turn) % instances.len()) {
                let (side, instance) = (&mut sides[at], &instances[at]);
                for (index, frame) in (0..passes).flat_map(|_| batch.frames()) {
                    let ran = instance.run(frame).map_err(|it| packets.blame(index, it))?;
                    rounds[at].times.push(ran.nanoseconds);
                    side.tally.check(index, hook.verdict(ran.returned));
                    if undoes && index + 1 == packets.count() {
                        side.undo.iter().for_each(|undo| undo.apply(&instance.object));
                    }
                }
            }
            let clock = batch.frames().next().map(|it| empty_time(empty, it.1)).transpose()?;
            rounds.iter_mut().for_each(|round| round.empty.extend(clock));
            Ok(())
        })
    }

    fn finish_round(
        &mut self,
        instances: &[Instance],
        mut rounds: Vec<Round>,
        time: Duration,
    ) -> Result<(), Cause> {
        let (frames, mut output) = (self.packets.sample(), Output::new());
        let undoes = self.sides.iter().all(|side| side.undo.is_some());
        let (start, first) = (Instant::now(), self.sides[0].tally.passes as usize);
        for frame in frames.iter().cycle().skip(first % frames.len()) {
            for (side, (instance, round)) in instances.iter().zip(&mut rounds).enumerate() {
                let undo = self.sides[side].undo.as_ref().filter(|_| undoes);
                let undo = undo.map(|undo| (undo, self.packets.count()));
                let probe = Probe { hook: self.hook, empty: &self.empty, instance, undo };
                round.overhead.probe(&probe, frame, &mut output)?;
            }
            if start.elapsed() >= time / 2 {
                break;
            }
        }
        self.sides.iter_mut().zip(rounds).for_each(|(side, round)| side.tally.add_round(round));
        Ok(())
    }

    fn add_notices(&mut self) {
        for side in &self.sides {
            let (name, path) = (&side.subject.program, side.subject.file.path().display());
            if side.tally.strays > 0 {
                let text = format!(
                    "{name} in {path} gave {} runs another verdict than in the first pass, so \
                     chance or the clock decides some; the verdicts are the first pass's",
                    side.tally.strays
                );
                self.notices.push(Notice::warning(NoticeCode::BenchUnsteady, text));
            }
            if side.undo.is_none() && self.packets.count() < WARM_PASS {
                let text = format!(
                    "the state of {name} in {path} cannot be put back, so each pass starts cold on \
                     a new load, and the times are too high; use {WARM_PASS} packets or more"
                );
                self.notices.push(Notice::warning(NoticeCode::BenchCold, text));
            }
        }
    }
}
