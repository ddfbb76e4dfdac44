//! perf's build-id cache: `DIR/PATH/ID/elf`, and a link to that folder at `DIR/.build-id/xx/REST`.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use perfdata::extension::Notice;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

/// `$PERF_BUILDID_DIR`, or `~/.debug`.
pub fn default_cache() -> Option<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    set("PERF_BUILDID_DIR")
        .or_else(|| Some(set("HOME").or_else(std::env::home_dir)?.join(".debug")))
}

pub enum Content {
    Elf(File),
    Vdso(&'static [u8]),
}

enum Job {
    ById(Entry),
    /// What has no build id goes to a path of its own within the cache.
    Named(String, File),
}

struct Entry {
    path: Vec<u8>,
    id: String,
    content: Content,
}

/// Copies on a thread of its own, since a large file takes longer than a ring takes to fill.
pub struct Cache {
    root: PathBuf,
    queue: Sender<Job>,
    copier: io::Result<JoinHandle<io::Result<()>>>,
}

impl Cache {
    pub fn new(root: PathBuf) -> Self {
        let (queue, entries) = mpsc::channel();
        let folder = root.clone();
        let copy_all = move || {
            // One failure does not stop the others: a smaller file may still fit.
            let failures = entries.into_iter().filter_map(|job| match job {
                Job::ById(entry) => store(&folder, entry).err(),
                Job::Named(name, file) => store_named(&folder, &name, file).err(),
            });
            failures.reduce(|first, _| first).map_or(Ok(()), Err)
        };
        let copier = std::thread::Builder::new().name("perfbee-cache".into()).spawn(copy_all);
        Self { root, queue, copier }
    }

    pub fn add(&mut self, path: &[u8], id: &[u8], content: Content) {
        let id = id.iter().map(|byte| format!("{byte:02x}")).collect();
        // If the thread never started, `finish` says so.
        let _ = self.queue.send(Job::ById(Entry { path: path.to_vec(), id, content }));
    }

    pub fn add_named(&mut self, name: String, file: File) {
        let _ = self.queue.send(Job::Named(name, file));
    }

    pub fn finish(self) -> Option<Notice> {
        drop(self.queue);
        let error = self.copier.and_then(|copier| copier.join().unwrap_or(Ok(()))).err()?;
        let text = format!(
            "cannot copy binaries to {}: {error}; their symbols last only while they stay in \
             place (set PERF_BUILDID_DIR, or pass -N)",
            self.root.display()
        );
        Some(Notice::note("cache-failed", text))
    }
}

fn store(root: &Path, mut entry: Entry) -> io::Result<()> {
    let (name, size) = match &entry.content {
        Content::Elf(file) => ("elf", file.metadata()?.len()),
        Content::Vdso(image) => ("vdso", image.len() as u64),
    };
    let links = root.join(".build-id").join(&entry.id[..2]);
    let link = links.join(&entry.id[2..]);
    // A stripped copy has the same id, and gives way to a larger one.
    if fs::metadata(link.join(name)).is_ok_and(|copy| copy.len() >= size) {
        return Ok(());
    }
    let path = entry.path.strip_suffix(b" (deleted)").unwrap_or(&entry.path);
    let parts = Path::new(OsStr::from_bytes(path)).components();
    let mut below: PathBuf = parts.filter(|part| matches!(part, Component::Normal(_))).collect();
    if below.starts_with(".build-id") || below.as_os_str().len() > 2048 {
        below = "[other]".into();
    }
    below.push(&entry.id);

    let folder = root.join(&below);
    make_folder(&folder)?;
    make_folder(&links)?;
    write_whole(&folder, name, |copy| match &mut entry.content {
        Content::Elf(file) => io::copy(file, copy).map(drop),
        Content::Vdso(image) => copy.write_all(image),
    })?;
    let _ = fs::remove_file(&link);
    match std::os::unix::fs::symlink(Path::new("../..").join(below), link) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

fn store_named(root: &Path, name: &str, mut file: File) -> io::Result<()> {
    if root.join(name).exists() {
        return Ok(());
    }
    let (folder, name) = name.rsplit_once('/').unwrap_or(("", name));
    let folder = root.join(folder);
    make_folder(&folder)?;
    write_whole(&folder, name, |copy| io::copy(&mut file, copy).map(drop))
}

/// Only the owner may look inside: the originals may lie in private folders.
fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Makes the file appear complete or not at all, even if we are killed.
fn write_whole(
    folder: &Path,
    name: &str,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let partial = folder.join(format!(".{name}.{}", rustix::thread::gettid().as_raw_pid()));
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let written = match rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR).map(File::from) {
        Ok(mut nameless) => fill(&mut nameless).and_then(|()| {
            let path = format!("/proc/self/fd/{}", nameless.as_raw_fd());
            Ok(rustix::fs::linkat(CWD, path, CWD, &partial, AtFlags::SYMLINK_FOLLOW)?)
        }),
        Err(_) => {
            let created = File::options().write(true).create_new(true).mode(0o600).open(&partial);
            created.and_then(|mut file| fill(&mut file))
        }
    };
    written.and_then(|()| fs::rename(&partial, folder.join(name))).inspect_err(|_| {
        let _ = fs::remove_file(&partial);
    })
}
