//! `-D`.

use std::io;
use std::time::{Duration, Instant};

use capture::record::{Control, Order};

use crate::output;
use crate::values::{quantity, text};

/// Turning waits on or off loads programs, which can take this long.
const LATE: Duration = Duration::from_millis(50);

const FORMS: &str = "expected milliseconds, a time such as 2s, -1, or ranges such as 10-20,30-40";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delay {
    pub starts_off: bool,
    /// When events are turned, from the start of the command.
    pub turns: Vec<(Duration, Order)>,
}

impl Delay {
    pub fn parse(typed: &str) -> Result<Self, &'static str> {
        let time = |text| quantity::duration(text, quantity::MILLISECOND).ok_or(FORMS);
        let mut turns = Vec::new();
        match text::trim(typed) {
            "-1" => return Ok(Self { starts_off: true, turns }),
            ranges if ranges.contains('-') => {
                for range in ranges.split(',') {
                    let (on, off) = range.split_once('-').ok_or(FORMS)?;
                    turns.extend([(time(on)?, Order::Enable), (time(off)?, Order::Disable)]);
                }
            }
            one => turns.push((time(one)?, Order::Enable)),
        }
        // Ranges that touch are one.
        while let Some(at) =
            turns.windows(2).position(|it| it[0].1 == Order::Disable && it[0].0 == it[1].0)
        {
            turns.drain(at..at + 2);
        }
        if !turns.is_sorted_by(|before, after| before.0 < after.0) {
            return Err("each range must end after it begins, and before the next");
        }
        let starts_off = !turns[0].0.is_zero();
        turns.drain(..usize::from(!starts_off));
        Ok(Self { starts_off, turns })
    }

    /// How many times events come on.
    pub fn stretches(&self) -> usize {
        let later = self.turns.iter().filter(|(_, order)| *order == Order::Enable);
        later.count() + usize::from(!self.starts_off)
    }

    /// Gives each order at its time from now.
    pub fn follow(&self, control: &Control) -> io::Result<()> {
        let (turns, control, began) = (self.turns.clone(), control.clone(), Instant::now());
        let has_ranges = self.stretches() > 1;
        let give_all = move || {
            for (time, order) in turns {
                std::thread::sleep(time.saturating_sub(began.elapsed()));
                control.ask(order, move |done| {
                    done.unwrap_or_else(output::warn);
                    let late = began.elapsed().saturating_sub(time);
                    if late > LATE && has_ranges {
                        let (time, late) = (time.as_millis(), late.as_millis());
                        output::warn(format!(
                            "--delay: the turn at {time} ms was done {late} ms late, so its range \
                             is not the one asked for; use longer ranges, further apart"
                        ));
                    }
                });
            }
        };
        std::thread::Builder::new().name("perfbee-delay".into()).spawn(give_all).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_and_ranges_become_turns() {
        let parse = |text| {
            let Delay { starts_off, turns } = Delay::parse(text).ok()?;
            Some((starts_off, turns.iter().map(|turn| turn.0.as_millis()).collect()))
        };
        assert_eq!(parse(" -1\n"), Some((true, vec![])));
        assert_eq!(parse("0"), Some((false, vec![])));
        assert_eq!(parse("1.5s"), Some((true, vec![1500])));
        assert_eq!(parse("0-20, 30 - 40,40-50"), Some((false, vec![20, 30, 50])));
        for text in ["", "-2", "20-10", "10-10", "10-30,20-40", "10-20,30", "10-"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
