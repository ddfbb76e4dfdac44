//! The flags that choose among a recording's samples.

use std::time::Duration;

use analysis::{About, Filter, NameList, Parent, Recording, SpanChoice, TimeRanges};
use anyhow::{Result, bail};
use perfdata::attr::field;

use crate::values::{List, list, quantity, text};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// Only threads with these names
    #[arg(long, value_name = "LIST", value_parser = list::names)]
    comms: Vec<List<String>>,
    /// Only these processes
    #[arg(long, value_name = "LIST", value_parser = list::ids)]
    pid: Vec<List<u32>>,
    /// Only these threads
    #[arg(long, value_name = "LIST", value_parser = list::ids)]
    tid: Vec<List<u32>>,
    /// Only samples on these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "LIST", value_parser = list::cpus)]
    cpu: Option<String>,
    /// Only samples in these binaries
    #[arg(long, value_name = "LIST", value_parser = list::names)]
    dsos: Vec<List<String>>,
    /// Only samples in these functions
    #[arg(long, value_name = "LIST", value_parser = list::names)]
    symbols: Vec<List<String>>,
    /// Only this time: START,STOP in seconds, or 10%-25%
    #[arg(long, value_name = "SPAN")]
    time: Option<String>,
    /// Only spans at least this long: ms, or 50us, 2s
    #[arg(long, value_name = "TIME", value_parser = quantity::wait)]
    min_span: Option<Duration>,
    /// Only these spans, by the ids that `perfbee latency` shows
    #[arg(long, value_name = "LIST", value_parser = list::ids)]
    span_id: Vec<List<u32>>,
    /// Only samples under a function that matches this regular expression
    #[arg(long, value_name = "PATTERN")]
    pub parent: Option<String>,
}

impl FilterArgs {
    fn spans(&self) -> SpanChoice {
        let ids = self.span_id.iter().flatten().map(|&id| id as usize).collect();
        SpanChoice::new(self.min_span.map(|length| length.as_nanos() as u64), ids)
    }

    /// For a command that chooses spans by itself.
    pub fn take_spans(&mut self) -> SpanChoice {
        let spans = self.spans();
        (self.min_span, self.span_id) = (None, Vec::new());
        spans
    }

    /// The header's times are those of the samples, and a wait begins before its sample.
    fn has_share_of_waits(&self, recording: &Recording) -> bool {
        recording.has_waits() && self.time.as_ref().is_some_and(|time| time.contains('%'))
    }

    /// Whether it takes what is known only at the end of a recording.
    pub(super) fn needs_survey(&self, recording: &Recording) -> bool {
        self.spans().is_given() || self.has_share_of_waits(recording)
    }

    /// `survey` is what an earlier replay found, if that is needed.
    pub(super) fn filter(&self, recording: &Recording, survey: Option<&About>) -> Result<Filter> {
        let cpus =
            self.cpu.as_deref().map(capture::sys::cpus::parse).transpose()?.unwrap_or_default();
        let has_cpu = |event: &analysis::Event| event.attr.samples(field::CPU);
        if !cpus.is_empty() && !recording.events().iter().any(has_cpu) {
            bail!("--cpu needs samples that name their CPU; record with --sample-cpu or -a");
        }
        let has_stack = |event: &analysis::Event| event.attr.samples(field::CALLCHAIN);
        if self.parent.is_some() && !recording.events().iter().any(has_stack) {
            bail!("--parent needs call graphs; record with -g");
        }
        let parent = self.parent.as_deref().map(|it| Parent::new(Some(text::trim(it)), true));
        let mut spans = self.spans();
        if let Some(survey) = survey.filter(|_| spans.is_given()) {
            spans.locate(&survey.schedule)?;
        }
        let span = match survey.filter(|_| self.has_share_of_waits(recording)) {
            Some(survey) => Some(survey.span()),
            None => recording.about.header.features.sample_time,
        };
        let names = |lists: &[List<String>]| NameList::new(lists.concat());
        let ids = |lists: &[List<u32>]| {
            NameList::new(lists.iter().flatten().map(u32::to_string).collect())
        };
        let times = self.time.as_ref().map(|time| TimeRanges::parse(text::trim(time), span));
        Ok(Filter {
            comms: names(&self.comms),
            pids: ids(&self.pid),
            tids: ids(&self.tid),
            cpus,
            dsos: names(&self.dsos),
            symbols: names(&self.symbols),
            times: times.transpose()?.unwrap_or_default(),
            spans,
            parent: parent.transpose()?,
            ..Filter::default()
        })
    }
}
