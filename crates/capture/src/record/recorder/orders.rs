//! What a running recorder is asked to do: turn events on and off, and save or switch files.

use std::sync::atomic::Ordering;
use std::time::Duration;

use perfdata::extension::MachineRecord;

use super::{Off, Recorder};
use crate::record::{Control, Error, Order};

const ONE_STRETCH: &str = "a timeline is of one stretch of time, so events stay off; record again";

impl Recorder {
    /// A round, with the next order and whatever else is due.
    pub(super) fn steered_round(&mut self, control: &Control) -> Result<(), Error> {
        let Some((order, answer)) = control.take_order() else {
            let is_asked = control.snapshot.swap(false, Ordering::SeqCst);
            let is_due = is_asked || self.time_left_in_file().is_zero();
            return if is_due { self.save(control) } else { self.round(false) };
        };
        let opens_once = self.options.gate.is_some_and(|gate| gate.opens_once);
        let mut outcome = Ok(());
        match order {
            Order::Enable if opens_once && self.off.is_some_and(|off| off.were_on) => {
                outcome = Err(ONE_STRETCH);
            }
            Order::Enable => self.turn_on()?,
            Order::Disable => self.turn_off()?,
            Order::Snapshot => self.save(control)?,
            Order::Ping => {}
            Order::Stop => self.turn_off().map(|()| control.request_stop())?,
        }
        answer(outcome);
        self.round(false)
    }

    fn turn_on(&mut self) -> Result<(), Error> {
        let Some(off) = self.off else { return Ok(()) };
        // The sources must know of the tasks that have started meanwhile.
        self.round(false)?;
        self.turn_sources(true)?;
        let time = self.now();
        self.pipeline.say(match off.since {
            Some(start) => MachineRecord::Off { start, end: time },
            None => MachineRecord::Started { time },
        });
        self.off = None;
        Ok(self.events.turn(true)?)
    }

    fn turn_off(&mut self) -> Result<(), Error> {
        if self.off.is_some() {
            return Ok(());
        }
        self.events.turn(false)?;
        self.off = Some(Off { since: Some(self.now()), were_on: true });
        self.turn_sources(false)
    }

    fn turn_sources(&mut self, on: bool) -> Result<(), Error> {
        let mut sources = self.sources.iter_mut();
        sources.try_for_each(|it| it.turn(on, &mut self.pipeline.sink)).map_err(Error::Source)
    }

    /// When sampling ended, for a file that ends `now`. One without any lasts no time.
    pub(super) fn close_stretch(&mut self, now: u64) -> u64 {
        if self.off.is_some_and(|off| off.since.is_none()) {
            self.pipeline.say(MachineRecord::Started { time: now });
        }
        self.off.and_then(|off| off.since).unwrap_or(now)
    }

    pub(super) fn time_left_in_file(&mut self) -> Duration {
        self.pipeline.writer.series().map_or(Duration::MAX, |series| series.time_left())
    }

    /// A round after which all so far is in a file, if the output is a series or is kept in memory.
    fn save(&mut self, control: &Control) -> Result<(), Error> {
        if self.pipeline.writer.series().is_some() {
            return self.switch_file();
        }
        self.round(true)?;
        let now = self.now();
        self.pipeline.sieve.iter_mut().for_each(|sieve| sieve.keep_undecided(now));
        self.pipeline.sift(u64::MAX).map_err(Error::Write)?;
        self.pipeline.update_features();
        let until = self.off.and_then(|off| off.since).unwrap_or(now);
        let taken = self.pipeline.writer.offer_snapshot(&self.pipeline.features, until);
        control.snapshot.fetch_or(!taken, Ordering::SeqCst);
        Ok(())
    }

    fn switch_file(&mut self) -> Result<(), Error> {
        let mut sources = self.sources.iter_mut();
        sources.try_for_each(|it| it.end_file(&mut self.pipeline.sink)).map_err(Error::Source)?;
        // A round stops this far short of the present.
        let lag = self.events.copier.as_ref().map_or(0, |copier| copier.lag());
        std::thread::sleep(Duration::from_nanos(lag));
        let now = self.now().saturating_sub(lag);
        let stopped = self.close_stretch(now);
        self.round(true)?;
        self.pipeline.update_features();
        self.off.iter_mut().for_each(|off| off.since = None);
        let (started, features) = (self.off.is_none().then_some(now), &self.pipeline.features);
        let Some(series) = self.pipeline.writer.series() else { return Ok(()) };
        series.switch(features, stopped, started).map_err(Error::Write)
    }
}
