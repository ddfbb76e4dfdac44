//! The pass that gives the verdicts, and shows what must be undone before the next.

use super::hook::{Hook, Output};
use super::instance::Instance;
use super::overhead::empty_time;
use super::setup::Bench;
use super::tally::Round;
use super::undo::{Snapshot, Undo};
use crate::object::LoadedObject;
use crate::sys::Cause;

/// From this many packets on, a pass is long enough to have a load to itself.
pub const LONG_PASS: usize = 50_000;
const LISTED: usize = 1000;

/// A packet that two programs treat differently.
#[derive(Debug, Clone)]
pub struct Difference {
    /// In the capture, from 1.
    pub number: u32,
    pub verdicts: [String; 2],
    /// How what comes out differs, if the verdicts are the same.
    pub output: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Differences {
    pub count: u64,
    pub first: Vec<Difference>,
    /// Packets that both redirect. A test run does not tell where to.
    pub redirected: u64,
}

impl Bench {
    /// Runs the capture once through the old and the new program's `objects`, from [`Bench::load_through`].
    /// The tallies then have its verdicts, and no times.
    pub fn run_once(&mut self, objects: Vec<LoadedObject>) -> Result<Differences, Cause> {
        let ready = objects.into_iter().enumerate().map(|(side, object)| self.ready(side, object));
        let instances = ready.collect::<Result<Vec<_>, _>>()?;
        Ok(self.judge(&instances)?.0)
    }

    pub(super) fn first_pass(
        &mut self,
        instances: &[Instance],
    ) -> Result<(Differences, Vec<Round>), Cause> {
        let is_short = self.packets.count() < LONG_PASS;
        let starts = self.sides.iter().zip(instances).map(|(side, instance)| {
            (is_short && !side.has_hidden_state).then(|| Snapshot::of(&instance.object)).transpose()
        });
        let starts = starts.collect::<Result<Vec<_>, _>>()?;
        let judged = self.judge(instances)?;
        for ((side, instance), start) in self.sides.iter_mut().zip(instances).zip(starts) {
            side.undo = start.map(|start| Undo::back_to(start, &instance.object)).transpose()?;
        }
        Ok(judged)
    }

    fn judge(&mut self, instances: &[Instance]) -> Result<(Differences, Vec<Round>), Cause> {
        let Self { hook, sides, packets, empty, .. } = self;
        let (hook, mut differences) = (*hook, Differences::default());
        sides.iter_mut().for_each(|side| side.tally = Default::default());
        let mut rounds: Vec<_> = instances.iter().map(|_| Round::default()).collect();
        let (mut output, mut old) = (Output::new(), Vec::<Outcome>::new());
        let compares = instances.len() > 1;
        packets.each_batch(|batch| {
            old.clear();
            for (side, (instance, round)) in instances.iter().zip(&mut rounds).enumerate() {
                for (place, (index, frame)) in batch.frames().enumerate() {
                    let ran = instance.run_with(frame, 1, compares.then_some((hook, &mut output)));
                    let ran = ran.map_err(|it| packets.blame(index, it))?;
                    round.times.push(ran.nanoseconds);
                    sides[side].tally.add_packet(hook, hook.verdict(ran.returned));
                    if !compares {
                        continue;
                    }
                    let outcome = Outcome::of(hook, ran.returned, frame, &output);
                    if side == 0 {
                        old.push(outcome);
                    } else if old[place] != outcome {
                        differences.count += 1;
                        if differences.first.len() < LISTED {
                            let number = packets.numbers[index].0;
                            differences.first.push(old[place].against(&outcome, hook, number));
                        }
                    } else if hook.redirects(outcome.verdict) {
                        differences.redirected += 1;
                    }
                }
            }
            let clock = batch.frames().next().map(|it| empty_time(empty, it.1)).transpose()?;
            rounds.iter_mut().for_each(|round| round.empty.extend(clock));
            Ok(())
        })?;
        Ok((differences, rounds))
    }
}

/// What the rest of the system would see of a run.
#[derive(PartialEq, Default)]
struct Outcome {
    verdict: u32,
    data: Vec<u8>,
    marks: [u32; 2],
}

impl Outcome {
    fn of(hook: Hook, returned: u32, frame: &[u8], output: &Output) -> Self {
        let verdict = hook.verdict(returned);
        let data = match hook {
            _ if !hook.keeps_packet(verdict) => return Self { verdict, ..Self::default() },
            // A filter can only cut the packet.
            Hook::Socket(_) => {
                let seen = &frame[hook.start()..];
                &seen[..seen.len().min(returned as usize)]
            }
            _ => output.data(),
        };
        Self { verdict, data: data.to_vec(), marks: output.marks() }
    }

    fn against(&self, new: &Self, hook: Hook, number: u32) -> Difference {
        let (old, verdicts) = (self, [self, new].map(|it| hook.verdict_name(it.verdict)));
        let change =
            |what, side: usize| format!("{what} {:#x} → {:#x}", old.marks[side], new.marks[side]);
        let output = match old.data.iter().zip(&new.data).position(|(old, new)| old != new) {
            _ if old.data.len() != new.data.len() => {
                format!("length {} → {}", old.data.len(), new.data.len())
            }
            Some(at) => format!("byte {at}: {:#04x} → {:#04x}", old.data[at], new.data[at]),
            None if old.marks[0] != new.marks[0] => change("mark", 0),
            None => change("priority", 1),
        };
        Difference { number, verdicts, output: (old.verdict == new.verdict).then_some(output) }
    }
}
