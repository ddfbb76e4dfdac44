//! The flags that say how to sample, shared by every command that samples.

use capture::record::{CallGraph, Options, Rate};
use capture::target::Scope;

use crate::values::{list, quantity, text};
use crate::{events, output};

const DEFAULT_STACK_BYTES: u32 = 8192;
/// The kernel's limit: a whole record must fit in 64 KiB.
const LARGEST_STACK_BYTES: u32 = 65528;
const LARGEST_RING_BYTES: usize = 1 << 30;

#[derive(clap::Args, Default, Clone)]
#[group(id = "sampling")]
pub struct Args {
    #[command(flatten)]
    event_flags: events::Flags,

    /// Events to sample, such as cycles:u,sched:sched_switch [default: cycles, else cpu-clock]
    #[arg(short, long, value_name = "EVENT,...", value_parser = list::events)]
    pub event: Vec<String>,

    /// Samples a second, or `max` [default: 4000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency, conflicts_with = "count")]
    pub freq: Option<Rate>,

    /// Take a sample every N events
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    pub count: Option<u64>,

    /// Record whole stacks, with or without frame pointers
    #[arg(short = 'g')]
    pub stacks: bool,

    /// Record stacks: `whole` as -g does, `fp` by frame pointers, or `dwarf[,SIZE]` to store SIZE
    /// bytes of user stack [default SIZE: 8192]
    #[arg(long, value_name = "MODE", value_parser = call_graph)]
    pub call_graph: Option<CallGraph>,

    /// Each CPU's buffer, in pages or with a suffix K, M or G
    #[arg(short, long, value_name = "SIZE", value_parser = ring_bytes)]
    pub mmap_pages: Option<usize>,
}

impl Args {
    pub fn options(&self, scope: Option<&Scope>) -> anyhow::Result<Options> {
        let mut events = events::parse(self.event.iter().map(String::as_str), &self.event_flags)?;
        while let Some(index) = events.iter().position(|spec| spec.time.is_some()) {
            let time = events.remove(index);
            let text = format!("{} cannot be sampled; `perfbee stat` counts it", time.name);
            anyhow::ensure!(!events.is_empty(), text);
            output::warn(text);
            events.iter_mut().skip(index).take(1).for_each(|it| it.joins_group &= time.joins_group);
        }
        events::place_probes(&mut events, scope)?;
        let plain = if self.stacks { CallGraph::Whole } else { CallGraph::None };
        Ok(Options {
            events,
            level: self.event_flags.level(),
            rate: self.freq.or(self.count.map(Rate::Period)).unwrap_or_default(),
            call_graph: self.call_graph.unwrap_or(plain),
            ring_bytes: self.mmap_pages,
            ..Options::default()
        })
    }
}

fn frequency(text: &str) -> Result<Rate, &'static str> {
    let text = text::trim(text);
    match (text, text.parse()) {
        ("max", _) => Ok(Rate::Highest),
        (_, Ok(hertz @ 1..)) => Ok(Rate::Frequency(hertz)),
        _ => Err("expected a number above 0, or `max`"),
    }
}

pub fn call_graph(text: &str) -> Result<CallGraph, String> {
    let (mode, size) = text.split_once(',').unwrap_or((text, ""));
    match (text::trim(mode), text::trim(size)) {
        ("whole", "") => Ok(CallGraph::Whole),
        ("fp", "") => Ok(CallGraph::FramePointers),
        ("dwarf", "") => Ok(CallGraph::Dwarf { stack_bytes: DEFAULT_STACK_BYTES }),
        ("dwarf", size) => match quantity::bytes(size, 1).and_then(|size| u32::try_from(size).ok())
        {
            Some(size @ 1..=LARGEST_STACK_BYTES) => {
                Ok(CallGraph::Dwarf { stack_bytes: size.next_multiple_of(8) })
            }
            _ => Err(format!("the size must be from 1 to {LARGEST_STACK_BYTES} bytes")),
        },
        ("lbr", _) => Err("perf's `lbr` is not supported; use -g".to_owned()),
        _ => Err("expected `whole`, `fp` or `dwarf[,SIZE]`".to_owned()),
    }
}

pub fn ring_bytes(text: &str) -> Result<usize, &'static str> {
    let page = rustix::param::page_size();
    match quantity::bytes(text, page) {
        Some(bytes @ 1..=LARGEST_RING_BYTES) => Ok(bytes.max(page).next_power_of_two()),
        _ => Err("expected a number of pages, or a size such as 4M, up to 1G"),
    }
}
