//! Reads each map as soon as it is written, since a file has only the time of its last write.
//! Where inotify is refused, the maps are still read in each round.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::map::MapFile;

/// Bounds what a runtime that writes all the time can cost.
const PAUSE: Duration = Duration::from_millis(1);
/// How soon the thread sees that the recording has ended.
const LONGEST_WAIT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

#[derive(Default)]
pub struct Watcher(Arc<Mutex<Maps>>);

#[derive(Default)]
pub struct Maps {
    by_pid: FxHashMap<u32, Watched>,
    inotify: Option<Arc<OwnedFd>>,
}

struct Watched {
    map: MapFile,
    folder_watch: Option<i32>,
    file_watch: Option<i32>,
    /// That of the file which is watched.
    generation: u32,
}

impl Watcher {
    pub fn maps(&self) -> MutexGuard<'_, Maps> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, pid: u32, map: MapFile) {
        let mut maps = self.maps();
        if maps.inotify.is_none() {
            maps.inotify = self.start();
        }
        let folder_watch = maps.watch(&map.folder, WatchFlags::CREATE | WatchFlags::MOVED_TO);
        maps.by_pid.insert(pid, Watched { map, folder_watch, file_watch: None, generation: 0 });
        maps.read(pid);
    }

    fn start(&self) -> Option<Arc<OwnedFd>> {
        let inotify = Arc::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?);
        let (events, maps) = (inotify.clone(), Arc::downgrade(&self.0));
        let thread = std::thread::Builder::new().name("perfbee-jit".into());
        thread.spawn(move || read_on_events(&events, &maps)).ok().map(|_| inotify)
    }
}

impl Maps {
    pub fn each_mut(&mut self) -> impl Iterator<Item = &mut MapFile> {
        self.by_pid.values_mut().map(|watched| &mut watched.map)
    }

    pub fn remove(&mut self, pid: u32) -> Option<MapFile> {
        let gone = self.by_pid.remove(&pid)?;
        self.unwatch(gone.folder_watch);
        self.unwatch(gone.file_watch);
        Some(gone.map)
    }

    fn read(&mut self, pid: u32) {
        let Some(mut watched) = self.by_pid.remove(&pid) else { return };
        watched.map.read();
        if watched.generation != watched.map.generation {
            self.unwatch(watched.file_watch);
            let file = watched.map.file.as_ref();
            watched.file_watch = file.and_then(|file| self.watch(file, WatchFlags::MODIFY));
            watched.generation = watched.map.generation;
            watched.map.read();
        }
        self.by_pid.insert(pid, watched);
    }

    fn watch(&self, file: &File, flags: WatchFlags) -> Option<i32> {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        inotify::add_watch(self.inotify.as_ref()?, path, flags).ok()
    }

    /// Processes that share a folder share its watch.
    fn unwatch(&self, watch: Option<i32>) {
        let is_used =
            self.by_pid.values().any(|it| [it.folder_watch, it.file_watch].contains(&watch));
        if let (Some(inotify), Some(watch), false) = (&self.inotify, watch, is_used) {
            let _ = inotify::remove_watch(inotify, watch);
        }
    }
}

fn read_on_events(inotify: &OwnedFd, maps: &Weak<Mutex<Maps>>) {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut reader = inotify::Reader::new(inotify, &mut buffer);
    loop {
        let _ =
            rustix::event::poll(&mut [PollFd::new(inotify, PollFlags::IN)], Some(&LONGEST_WAIT));
        let mut events = FxHashSet::default();
        while let Ok(event) = reader.next() {
            events.insert((event.wd(), event.file_name().map(|name| name.to_bytes().to_vec())));
            if reader.is_buffer_empty() {
                break;
            }
        }
        let Some(watcher) = maps.upgrade().map(Watcher) else { return };
        let is_changed = |watched: &Watched| {
            events.iter().any(|(watch, name)| match name {
                Some(name) => {
                    watched.folder_watch == Some(*watch) && name == watched.map.name.as_bytes()
                }
                None => watched.file_watch == Some(*watch),
            })
        };
        let mut maps = watcher.maps();
        let changed = maps.by_pid.iter().filter(|(_, watched)| is_changed(watched));
        Vec::from_iter(changed.map(|(&pid, _)| pid)).into_iter().for_each(|pid| maps.read(pid));
        drop(maps);
        std::thread::sleep(PAUSE);
    }
}
