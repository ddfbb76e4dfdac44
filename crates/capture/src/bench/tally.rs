//! One program's verdicts and times.

use super::hook::Hook;
use super::overhead::{Overhead, interrupted_above};

/// A program that returns more kinds of value has the rest counted together.
const MOST_VERDICTS: usize = 32;
/// More than a timer and a busy device raise, for each nanosecond. Slow runs beyond that many are
/// the program's own, as when it samples one packet in a hundred.
const INTERRUPT_RATE: f64 = 5e-6;
/// With fewer passes, a packet's fastest run says more than its mean.
const PASSES_FOR_A_MEAN: u64 = 10;

#[derive(Debug, Clone)]
pub struct Verdict {
    pub name: String,
    pub packets: u64,
    /// Nanoseconds a packet, in each round.
    pub rounds: Vec<f64>,
    value: u32,
}

#[derive(Debug, Clone)]
pub struct SlowPacket {
    /// In the capture, from 1.
    pub number: u32,
    pub length: u32,
    pub verdict: String,
    pub nanoseconds: f64,
    /// The first of a pass finds the caches cold.
    pub is_first: bool,
}

/// The kernel's figures for whole passes on one load.
#[derive(Default)]
pub(super) struct Round {
    pub times: Vec<u32>,
    /// The empty program's, between them.
    pub empty: Vec<f64>,
    pub overhead: Overhead,
}

#[derive(Default)]
pub struct Tally {
    /// Those of the first pass.
    pub verdicts: Vec<Verdict>,
    /// Nanoseconds a packet, in each round.
    pub rounds: Vec<f64>,
    pub passes: u64,
    /// The part of a packet's time that is the call of the program, and on none of its lines.
    pub call: f64,
    /// Runs whose verdict was not that of the first pass.
    pub(super) strays: u64,
    packets: Vec<Packet>,
    /// Rounds wait here until each packet has run often enough to tell an interruption.
    waiting: Vec<Round>,
}

#[derive(Clone, Copy)]
struct Packet {
    verdict: u8,
    fastest: u32,
    /// The sum over the rounds of its mean in each, and the least that any run took, both corrected.
    sum: f32,
    least: f32,
}

impl Tally {
    /// Adds the next packet of the first pass.
    pub(super) fn add_packet(&mut self, hook: Hook, value: u32) {
        let known = self.verdicts.iter().position(|verdict| verdict.value == value);
        let index = known.unwrap_or(self.verdicts.len()).min(MOST_VERDICTS);
        if index == self.verdicts.len() {
            let name =
                if index < MOST_VERDICTS { hook.verdict_name(value) } else { "other".into() };
            self.verdicts.push(Verdict { name, packets: 0, rounds: Vec::new(), value });
        }
        self.verdicts[index].packets += 1;
        self.packets.push(Packet {
            verdict: index as u8,
            fastest: u32::MAX,
            sum: 0.0,
            least: f32::MAX,
        });
    }

    pub(super) fn check(&mut self, packet: usize, value: u32) {
        let index = usize::from(self.packets[packet].verdict);
        self.strays += u64::from(index < MOST_VERDICTS && self.verdicts[index].value != value);
    }

    pub(super) fn add_round(&mut self, round: Round) {
        for pass in round.times.chunks(self.packets.len()) {
            self.passes += 1;
            for (packet, &time) in self.packets.iter_mut().zip(pass) {
                packet.fastest = packet.fastest.min(time);
            }
        }
        self.waiting.push(round);
        if self.passes >= 3 {
            self.settle();
        }
    }

    pub(super) fn settle(&mut self) {
        for mut round in std::mem::take(&mut self.waiting) {
            self.undo_interruptions(&mut round.times);
            let (count, call) = (self.packets.len(), round.overhead.call());
            let clock = round.empty.iter().sum::<f64>() / round.empty.len().max(1) as f64 - call;
            let mean =
                round.times.iter().map(|&it| f64::from(it)).sum::<f64>() / round.times.len() as f64;
            // Noise can make a short program seem faster than none.
            let net = |time: f64| (time - clock).max(call / 2.0);
            let factor = round.overhead.warm_factor(net(mean));
            self.rounds.push(net(mean) * factor);
            self.call += (call - self.call) / self.rounds.len() as f64;

            let passes = (round.times.len() / count) as f64;
            let mut sums = vec![0.0; self.verdicts.len()];
            for (index, packet) in self.packets.iter_mut().enumerate() {
                let times = round.times[index..].iter().step_by(count).map(|&it| f64::from(it));
                let mean = times.clone().sum::<f64>() / passes;
                sums[usize::from(packet.verdict)] += mean;
                packet.sum += (net(mean) * factor) as f32;
                packet.least = packet.least.min((net(times.fold(mean, f64::min)) * factor) as f32);
            }
            for (verdict, sum) in self.verdicts.iter_mut().zip(sums) {
                verdict.rounds.push(net(sum / verdict.packets as f64) * factor);
            }
        }
    }

    /// Gives the slowest runs, as many as interrupts can explain, their packet's fastest time.
    fn undo_interruptions(&self, times: &mut [u32]) {
        let fastest = |run: usize| self.packets[run % self.packets.len()].fastest;
        let (mut exposed, mut slow) = (0.0, Vec::new());
        for (run, &time) in times.iter().enumerate() {
            let limit = interrupted_above(fastest(run));
            exposed += f64::from(time.min(limit));
            if time > limit {
                slow.push((std::cmp::Reverse(time - fastest(run)), run));
            }
        }
        slow.sort_unstable();
        for (_, run) in slow.into_iter().take(3 + (exposed * INTERRUPT_RATE) as usize) {
            times[run] = fastest(run);
        }
    }

    /// `numbers` has each packet's number and length.
    pub(super) fn slowest(&self, numbers: &[(u32, u32)], count: usize) -> Vec<SlowPacket> {
        let time = |packet: &Packet| match self.passes >= PASSES_FOR_A_MEAN {
            true => f64::from(packet.sum) / self.rounds.len() as f64,
            false => f64::from(packet.least),
        };
        let mut slowest = Vec::<SlowPacket>::new();
        for (packet, &(number, length)) in self.packets.iter().zip(numbers) {
            let (nanoseconds, is_first) = (time(packet), slowest.is_empty());
            let place = slowest.partition_point(|it| it.nanoseconds >= nanoseconds);
            if place < count {
                let verdict = self.verdicts[usize::from(packet.verdict)].name.clone();
                slowest
                    .insert(place, SlowPacket { number, length, verdict, nanoseconds, is_first });
                slowest.truncate(count);
            }
        }
        slowest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean of 10,000 passes over one packet, whose runs take 100 ns but for each `rare`th.
    fn mean(rare: usize, slow: u32) -> f64 {
        let mut tally = Tally::default();
        tally.add_packet(Hook::Xdp, 2);
        let times = (1..=10_000).map(|run| if run % rare == 0 { slow } else { 100 }).collect();
        tally.add_round(Round { times, ..Round::default() });
        tally.rounds[0]
    }

    #[test]
    fn interruptions_are_left_out_and_a_rare_slow_path_is_not() {
        assert_eq!(mean(5000, 4_000_000), 100.0);
        assert!((190.0..=200.0).contains(&mean(50, 5100)));
    }
}
