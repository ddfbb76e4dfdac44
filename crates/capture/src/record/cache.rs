//! Writes to the build-id cache, on a thread of its own: a large file takes longer to copy than a
//! ring takes to fill.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use binary::{BuildId, Folder, Outline, Source, cache, inventory};
use perfdata::extension::{Notice, NoticeCode};

type Job = Box<dyn FnOnce(Option<&Path>) -> io::Result<()> + Send>;

pub struct Cache {
    root: Option<PathBuf>,
    queue: Sender<Job>,
    worker: io::Result<JoinHandle<io::Result<()>>>,
}

impl Cache {
    /// Without a root, jobs run all the same, and copy nothing.
    pub fn new(root: Option<PathBuf>) -> Self {
        let (queue, jobs) = mpsc::channel::<Job>();
        let folder = root.clone();
        let run_all = move || {
            // One failure does not stop the others: a smaller file may still fit.
            let failures = jobs.into_iter().filter_map(|job| job(folder.as_deref()).err());
            failures.reduce(|first, _| first).map_or(Ok(()), Err)
        };
        let worker = std::thread::Builder::new().name("perfbee-cache".into()).spawn(run_all);
        Self { root, queue, worker }
    }

    pub fn copies(&self) -> bool {
        self.root.is_some()
    }

    /// The job is given the cache's root.
    pub fn run(&self, job: impl FnOnce(Option<&Path>) -> io::Result<()> + Send + 'static) {
        // If the thread never started, `finish` says so.
        let _ = self.queue.send(Box::new(job));
    }

    /// Copies what has no build id to a path of its own within the cache.
    pub fn add_named(&mut self, path: String, file: File) {
        self.run(move |root| {
            let Some(root) = root else { return Ok(()) };
            let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
            let folder = Folder::open(root)?.below(folder)?;
            folder.write(name, |to| copy(&file, to, &folder))
        });
    }

    pub fn finish(self) -> Option<Notice> {
        drop(self.queue);
        let error = self.worker.and_then(|worker| worker.join().unwrap_or(Ok(()))).err()?;
        let text = format!(
            "cannot copy binaries to {}: {error}; their symbols last only while they stay in \
             place (set PERF_BUILDID_DIR, or pass -N)",
            self.root?.display()
        );
        Some(Notice::note(NoticeCode::CacheFailed, text))
    }
}

/// Copies into a file of `folder`. Anyone can map a sparse file that would fill the disk.
pub fn copy(mut from: &File, to: &mut File, folder: &Folder) -> io::Result<()> {
    let len = from.metadata()?.len();
    if len > folder.free_bytes()? / 2 {
        let text = format!("a file of {} MB would take over half of the free space", len >> 20);
        return Err(io::Error::other(text));
    }
    from.rewind()?;
    io::copy(&mut from.take(len), to).map(drop)
}

/// Enters a copy where perf looks. An earlier build with the id stays, since recordings that know
/// only the id need it. A stripped copy gives way to the whole one.
pub fn add_for_perf(root: &Folder, path: &[u8], id: &BuildId, file: &File) -> io::Result<()> {
    let gives_way = |earlier: File| {
        let Some(outline) = Outline::read(Source::File(&earlier)) else { return true };
        let is_stripped_copy = || {
            (earlier.metadata().ok()?.len() < file.metadata().ok()?.len()).then_some(())?;
            let content = outline.content(Source::File(&earlier))?;
            Some(Outline::read(Source::File(file))?.has_content(Source::File(file), &content))
        };
        !outline.has_id(id) || is_stripped_copy() == Some(true)
    };
    if !root.read(format!("{}/{}", id.link(), cache::BINARY)).is_none_or(gives_way) {
        return Ok(());
    }
    add_entry(root, path, id, |folder| {
        let linked = folder.hard_link(cache::BINARY, file);
        linked.or_else(|_| folder.write(cache::BINARY, |to| copy(file, to, folder)))
    })
}

/// Enters the binary or debug file that is at `path`, and has this build id.
pub fn add_to_cache(root: &Folder, path: &[u8], id: &BuildId, file: &File) -> io::Result<()> {
    let source = Source::File(file);
    if Outline::read(source).is_some_and(|outline| !outline.has_code) {
        let fill = |folder: &Folder| folder.write(cache::DEBUG_FILE, |to| copy(file, to, folder));
        return match inventory::linked_entry(root, id) {
            Some(entry) => fill(&root.below(entry)?),
            None => add_entry(root, path, id, fill),
        };
    }
    let digest = source.digest().ok_or_else(|| io::Error::other("it cannot be read whole"))?;
    let folder = root.below(cache::copies(digest))?;
    folder.mark_used();
    // perf's entry may be a link to the copy that is there.
    if folder.read(cache::BINARY).is_none_or(|kept| Source::File(&kept).digest() != Some(digest)) {
        folder.write(cache::BINARY, |to| copy(file, to, &folder))?;
    }
    add_for_perf(root, path, id, &folder.read(cache::BINARY).ok_or(io::ErrorKind::NotFound)?)
}

pub fn add_vdso(root: &Folder, id: &BuildId, image: &[u8]) -> io::Result<()> {
    if root.read(format!("{}/{}", id.link(), cache::VDSO)).is_some() {
        return Ok(());
    }
    add_entry(root, binary::VDSO, id, |folder| folder.write(cache::VDSO, |to| to.write_all(image)))
}

fn add_entry(
    root: &Folder,
    path: &[u8],
    id: &BuildId,
    fill: impl FnOnce(&Folder) -> io::Result<()>,
) -> io::Result<()> {
    let (entry, link) = (cache::entry(path, id), id.link());
    fill(&root.below(&entry)?)?;
    let (links, name) = link.rsplit_once('/').unwrap_or_default();
    root.below(links)?.symlink(name, &Path::new("../..").join(entry))
}
