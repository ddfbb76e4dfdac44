//! Header features: what a recording says about itself.

mod bpf;

pub use crate::build_id::BuildId;
use crate::bytes::{Cursor, Put};
use crate::extension::{BpfBtf, BpfProgram};
use crate::tracing::TracingData;
use crate::{Attr, Event, Malformed, build_id, limits};

pub(crate) mod id {
    pub const TRACING_DATA: u32 = 1;
    pub const BUILD_ID: u32 = 2;
    pub const HOSTNAME: u32 = 3;
    pub const OS_RELEASE: u32 = 4;
    pub const VERSION: u32 = 5;
    pub const ARCH: u32 = 6;
    pub const CPUS: u32 = 7;
    pub const CPU_DESCRIPTION: u32 = 8;
    pub const CPU_ID: u32 = 9;
    pub const TOTAL_MEMORY: u32 = 10;
    pub const COMMAND_LINE: u32 = 11;
    pub const EVENTS: u32 = 12;
    pub const GROUPS: u32 = 17;
    pub const STAT: u32 = 19;
    pub const SAMPLE_TIME: u32 = 21;
    pub const DIRECTORY: u32 = 24;
    pub const BPF_PROGRAMS: u32 = 25;
    pub const BPF_BTF: u32 = 26;
    pub const COMPRESSED: u32 = 27;
    pub const CLOCK_DATA: u32 = 29;
    /// perf 7.3's newest. Those below it that are not named here describe topology and PMUs.
    pub const NEWEST: u32 = 34;
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Features {
    pub hostname: Option<String>,
    pub os_release: Option<String>,
    /// The version of the tool that recorded.
    pub version: Option<String>,
    /// As `uname -m` gives it.
    pub arch: Option<String>,
    pub cpus: Option<Cpus>,
    pub cpu_description: Option<String>,
    pub cpu_id: Option<String>,
    pub total_memory_kb: Option<u64>,
    pub command_line: Vec<String>,
    pub groups: Vec<Group>,
    /// The times of the first and the last sample.
    pub sample_time: Option<(u64, u64)>,
    pub clock: Option<Clock>,
    pub tracing: Option<TracingData>,
    pub build_ids: Vec<BuildId>,
    pub bpf_programs: Vec<BpfProgram>,
    pub bpf_btfs: Vec<BpfBtf>,
    /// Only simpleperf stores these.
    pub symbol_tables: Vec<SymbolTable>,
    /// The records are in `data.N` files beside this one.
    pub directory: bool,
    /// It holds counts from `perf stat record`, not samples.
    pub counts_only: bool,
    /// The zstd level.
    pub compression: Option<u32>,
}

/// The sampled functions of one binary.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SymbolTable {
    pub path: String,
    /// The start, length and mangled name of each, by rising start. A start is an offset in the
    /// file, or an address for the kernel.
    pub functions: Vec<(u64, u32, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cpus {
    pub available: u32,
    pub online: u32,
}

/// Events that were scheduled together: `members` of them, from the index `leader` on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    pub leader: u32,
    pub members: u32,
}

/// One moment, on the recording's clock and on the wall clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Clock {
    pub clockid: u32,
    pub unix_ns: u64,
    pub clock_ns: u64,
}

const LONGEST_LIST: u32 = 1 << 20;
/// The bytes that perf is told to set aside for one decompressed record.
pub(crate) const DECOMPRESSION_ROOM: u32 = 512 << 10;

fn list<T>(
    input: &mut Cursor<'_>,
    mut item: impl FnMut(&mut Cursor<'_>) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    let count = input.u32()?;
    if count > LONGEST_LIST {
        return Err(Malformed);
    }
    (0..count).map(|_| item(input)).collect()
}

impl Features {
    /// Takes in one section. Those that nothing uses are ignored.
    pub(crate) fn add(&mut self, feature: u32, bytes: &[u8]) -> Result<(), Malformed> {
        let input = &mut Cursor(bytes);
        match feature {
            id::TRACING_DATA => self.tracing = Some(TracingData::parse(bytes)?),
            id::BUILD_ID => self.build_ids.extend(build_id::parse_table(bytes)?),
            id::HOSTNAME => self.hostname = Some(input.string()?),
            id::OS_RELEASE => self.os_release = Some(input.string()?),
            id::VERSION => self.version = Some(input.string()?),
            id::ARCH => self.arch = Some(input.string()?),
            id::CPUS => self.cpus = Some(Cpus { available: input.u32()?, online: input.u32()? }),
            id::CPU_DESCRIPTION => self.cpu_description = Some(input.string()?),
            id::CPU_ID => self.cpu_id = Some(input.string()?),
            id::TOTAL_MEMORY => self.total_memory_kb = Some(input.u64()?),
            id::COMMAND_LINE => self.command_line = list(input, |input| input.string())?,
            id::GROUPS => {
                self.groups = list(input, |input| {
                    Ok(Group { name: input.string()?, leader: input.u32()?, members: input.u32()? })
                })?;
            }
            id::STAT => self.counts_only = true,
            id::SAMPLE_TIME => {
                self.sample_time = Some((input.u64()?, input.u64()?)).filter(|span| span.1 != 0);
            }
            id::DIRECTORY => self.directory = true,
            id::BPF_PROGRAMS => self.bpf_programs = list(input, bpf::parse_program)?,
            id::BPF_BTF => self.bpf_btfs = list(input, bpf::parse_btf)?,
            id::COMPRESSED => self.compression = Some(input.take(8).and_then(|_| input.u32())?),
            id::CLOCK_DATA => {
                let (_version, clockid) = (input.u32()?, input.u32()?);
                self.clock = Some(Clock { clockid, unix_ns: input.u64()?, clock_ns: input.u64()? });
            }
            _ => {}
        }
        Ok(())
    }

    /// Each section that has something to say, by rising id.
    pub(crate) fn sections(&self, events: &[Event]) -> Vec<(u32, Vec<u8>)> {
        let mut sections = Vec::new();
        let mut add = |feature, fill: &dyn Fn(&mut Vec<u8>) -> Option<()>| {
            let mut out = Vec::new();
            sections.extend(fill(&mut out).map(|()| (feature, out)));
        };
        fn put_list<T>(
            out: &mut Vec<u8>,
            items: &[T],
            put: impl Fn(&T, &mut Vec<u8>),
        ) -> Option<()> {
            out.put_u32(items.len() as u32);
            items.iter().for_each(|item| put(item, out));
            (!items.is_empty()).then_some(())
        }

        for (feature, text) in [
            (id::HOSTNAME, &self.hostname),
            (id::OS_RELEASE, &self.os_release),
            (id::VERSION, &self.version),
            (id::ARCH, &self.arch),
            (id::CPU_DESCRIPTION, &self.cpu_description),
            (id::CPU_ID, &self.cpu_id),
        ] {
            add(feature, &|out| text.as_ref().map(|text| out.put_string(text)));
        }
        add(id::TRACING_DATA, &|out| self.tracing.as_ref().map(|data| *out = data.encode()));
        add(id::BUILD_ID, &|out| {
            self.build_ids.iter().for_each(|entry| entry.encode(0, out));
            (!out.is_empty()).then_some(())
        });
        add(id::CPUS, &|out| {
            self.cpus
                .map(|cpus| [cpus.available, cpus.online].into_iter().for_each(|n| out.put_u32(n)))
        });
        add(id::TOTAL_MEMORY, &|out| self.total_memory_kb.map(|kb| out.put_u64(kb)));
        add(id::COMMAND_LINE, &|out| {
            put_list(out, &self.command_line, |word, out| out.put_string(word))
        });
        add(id::EVENTS, &|out| (!events.is_empty()).then(|| put_events(events, out)));
        add(id::GROUPS, &|out| {
            put_list(out, &self.groups, |group, out| {
                out.put_string(&group.name);
                out.put_u32(group.leader);
                out.put_u32(group.members);
            })
        });
        add(id::SAMPLE_TIME, &|out| {
            self.sample_time
                .map(|(first, last)| [first, last].into_iter().for_each(|t| out.put_u64(t)))
        });
        add(id::BPF_PROGRAMS, &|out| put_list(out, &self.bpf_programs, bpf::put_program));
        add(id::BPF_BTF, &|out| put_list(out, &self.bpf_btfs, bpf::put_btf));
        add(id::COMPRESSED, &|out| {
            const ZSTD: u32 = 1;
            let fields = [0, ZSTD, self.compression?, 1, DECOMPRESSION_ROOM];
            fields.into_iter().for_each(|field| out.put_u32(field));
            Some(())
        });
        add(id::CLOCK_DATA, &|out| {
            let clock = self.clock?;
            out.put_u32(1);
            out.put_u32(clock.clockid);
            out.put_u64(clock.unix_ns);
            out.put_u64(clock.clock_ns);
            Some(())
        });
        sections.sort_by_key(|section| section.0);
        sections
    }
}

/// The size that every event's attributes take in one file.
pub(crate) fn attr_size(events: &[Event]) -> usize {
    events.iter().map(|event| event.attr.smallest_size()).max().unwrap_or(64)
}

fn put_events(events: &[Event], out: &mut Vec<u8>) {
    let size = attr_size(events);
    out.put_u32(events.len() as u32);
    out.put_u32(size as u32);
    for event in events {
        out.extend(event.attr.encode_sized(size));
        out.put_u32(event.ids.len() as u32);
        out.put_string(&event.name);
        event.ids.iter().for_each(|&id| out.put_u64(id));
    }
}

pub(crate) fn parse_events(bytes: &[u8]) -> Result<Vec<Event>, Malformed> {
    let mut input = Cursor(bytes);
    let (count, size) = (input.u32()?, input.u32()?);
    if count as usize > limits::EVENTS {
        return Err(Malformed);
    }
    let event = |_| {
        let attr = Attr::parse(input.take(size.into())?);
        let (ids, name) = (input.u32()?, input.string()?);
        Ok(Event { name, attr, ids: input.words(ids.into())?.iter().collect() })
    };
    (0..count).map(event).collect()
}
