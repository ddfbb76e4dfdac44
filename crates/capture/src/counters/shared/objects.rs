//! The maps, programs and links of `bpf/shared.bpf.c`. Every watcher holds all of them.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use rustix::mm::ProtFlags;

use super::hub::{Hub, Locked};
use super::skeleton::SharedSkelBuilder;
use super::skeleton::types::{answer as Answer, command as Command};
use crate::counters::event_array::EventArray;
use crate::sys::bpf::{self, Object};
use crate::sys::memory::Mapping;
use crate::sys::{Cause, btf, cpus};

pub struct Objects {
    pub events: EventArray,
    pub tasks: MapHandle,
    pub rows: MapHandle,
    pub cgroups: MapHandle,
    pub bell: Bell,
    command: OwnedFd,
    /// The first is the seeding iterator's.
    links: Vec<OwnedFd>,
}

/// A ring whose records mean nothing. It is readable from when it rings until any watcher answers.
pub struct Bell {
    map: MapHandle,
    consumed: Mapping,
    produced: Mapping,
}

const MAPS: usize = 5;

impl Objects {
    /// Opens those that the hub names, or loads them if their watchers have all gone.
    pub fn get(hub: &Hub, locked: &Locked) -> Result<Self, Cause> {
        let ids: Vec<u32> = hub.objects().iter().map(|id| id.load(SeqCst) as u32).collect();
        if ids[0] != 0 {
            match Self::open(hub, &ids) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                opened => return Ok(opened?),
            }
        }
        locked.clear();
        Self::load(hub)
    }

    fn open(hub: &Hub, ids: &[u32]) -> io::Result<Self> {
        let links = ids[MAPS + 1..].iter().take_while(|&&id| id != 0);
        let links = links.map(|&id| Object::Link.open(id)).collect::<io::Result<_>>()?;
        let command = Object::Program.open(ids[MAPS])?;
        let map = |index: usize| {
            // Holding it keeps the second look from failing in a way that is harder to tell.
            let _held = Object::Map.open(ids[index])?;
            MapHandle::from_map_id(ids[index]).map_err(io::Error::other)
        };
        Self::new(hub, [map(0)?, map(1)?, map(2)?, map(3)?, map(4)?], command, links)
    }

    fn load(hub: &Hub) -> Result<Self, Cause> {
        let reads_times = EventArray::kernel_reads_times();
        hub.reads_times().store(reads_times.into(), SeqCst);
        let mut place = MaybeUninit::uninit();
        let mut open = SharedSkelBuilder::default().open(&mut place)?;
        if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
            constants.reads_times = reads_times;
            // With this field, global functions may be called while preemption is off.
            constants.stops_preemption = btf::has_field("bpf_subprog_info", "might_sleep");
        }
        open.progs.perfbee_resume.set_autoload(btf::has_tracepoint("sched_exit_tp"));
        open.maps.perfbee_hub_v2.reuse_fd(hub.as_fd())?;
        open.maps.perfbee_events.set_max_entries(EventArray::size()?)?;
        let skeleton = open.load()?;

        let (seed, command) = (&skeleton.progs.perfbee_seed, &skeleton.progs.perfbee_command);
        let mut links = vec![seed.attach()?.as_fd().try_clone_to_owned()?];
        for program in skeleton.object().progs_mut() {
            if program.autoload() && ![seed.name(), command.name()].contains(&program.name()) {
                links.push(program.attach()?.as_fd().try_clone_to_owned()?);
            }
        }
        let maps = &skeleton.maps;
        let maps = [
            MapHandle::try_from(&maps.perfbee_events)?,
            MapHandle::try_from(&maps.perfbee_tasks)?,
            MapHandle::try_from(&maps.perfbee_rows)?,
            MapHandle::try_from(&maps.perfbee_cgroups)?,
            MapHandle::try_from(&maps.perfbee_bell)?,
        ];
        let ids = (maps.iter().map(|map| Ok(bpf::map_info(map.as_fd())?.id)))
            .chain([bpf::program_info(command.as_fd()).map(|info| info.id)])
            .chain(links.iter().map(|link| Ok(bpf::link_info(link.as_fd())?.id)))
            .collect::<io::Result<Vec<u32>>>()?;
        // The first goes last, so that a list which has it is whole.
        for (index, id) in ids.into_iter().enumerate().rev() {
            hub.objects()[index].store(id.into(), SeqCst);
        }
        Ok(Self::new(hub, maps, command.as_fd().try_clone_to_owned()?, links)?)
    }

    fn new(
        hub: &Hub,
        maps: [MapHandle; MAPS],
        command: OwnedFd,
        links: Vec<OwnedFd>,
    ) -> io::Result<Self> {
        let [events, tasks, rows, cgroups, bell] = maps;
        let events = EventArray { map: events, reads_times: hub.reads_times().load(SeqCst) != 0 };
        Ok(Self { events, tasks, rows, cgroups, bell: Bell::new(bell)?, command, links })
    }

    /// Runs a command on a CPU. `None` if that is offline, or the command failed.
    pub fn run_on(&self, cpu: u32, what: Command, subject: u64) -> io::Result<Option<u32>> {
        loop {
            match self.test_run(Some(cpu), [what.0.into(), subject, 0]) {
                Ok(answer) if answer == Answer::ANSWER_BUSY.0 => std::thread::yield_now(),
                Ok(answer) => return Ok((answer != Answer::ANSWER_FAILED.0).then_some(answer)),
                Err(error) if error.raw_os_error() == Some(libc::ENXIO) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    /// Changes the watchers of a task or a cgroup.
    pub fn change(&self, _: &Locked, what: Command, subject: u64, mask: u64) -> io::Result<u32> {
        self.test_run(None, [what.0.into(), subject, mask])
    }

    /// Brings every count up to date, and waits for the programs that run with interrupts off.
    /// Returns each CPU with a bit for each event that it counts.
    pub fn settle(&self) -> io::Result<Vec<(u32, u32)>> {
        let mut counting = Vec::new();
        for cpu in cpus::online()? {
            counting.extend(self.run_on(cpu, Command::COMMAND_SETTLE, 0)?.map(|bits| (cpu, bits)));
        }
        Ok(counting)
    }

    fn test_run(&self, cpu: Option<u32>, arguments: [u64; 3]) -> io::Result<u32> {
        bpf::TestRun { context: Some(&arguments), cpu, ..Default::default() }.run(&self.command)
    }

    /// Marks the tasks that the hub's seeds name. Returns whether any was new.
    pub fn seed(&self, _: &Locked) -> io::Result<bool> {
        Ok(!bpf::iterate(&self.links[0])?.is_empty())
    }
}

/// The keys and values of a hash map. Unlike a walk by key, it is not upset by deletions.
pub fn entries(map: &MapHandle) -> io::Result<impl Iterator<Item = (Vec<u8>, Vec<u8>)>> {
    map.lookup_batch(256, MapFlags::ANY, MapFlags::ANY).map_err(io::Error::other)
}

impl Bell {
    fn new(map: MapHandle) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let consumed = Mapping::new(&map, 0, page, ProtFlags::READ | ProtFlags::WRITE)?;
        let produced = Mapping::new(&map, page, page, ProtFlags::READ)?;
        Ok(Self { map, consumed, produced })
    }

    /// Whether it has rung.
    pub fn answer(&self) -> bool {
        let produced = self.produced.words()[0].load(Relaxed);
        self.consumed.words()[0].swap(produced, SeqCst) != produced
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
