//! What the build-id cache holds, and taking it out.
//!
//! People keep other things in `~/.debug`, and `PERF_BUILDID_DIR` may name any folder. So a file is
//! the cache's own only where [the layout](crate::cache) has one, and no link is followed.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use rustix::fs::{FileType, Stat};

use crate::cache::{self, COPIES, JIT, LINKS, OWN_FOLDERS, STAMPED};
use crate::{BuildId, Folder, Outline, Source};

const IN_COPIES: [&str; 4] = [cache::BINARY, cache::DEBUG_FILE, cache::DWZ_FILE, cache::PACKAGE];
/// The last two are perf's alone.
const IN_ENTRIES: [&str; 5] = [cache::BINARY, cache::DEBUG_FILE, cache::VDSO, "kallsyms", "probes"];
const DEEPEST: usize = 64;

/// All that has one build id, or else one binary or file that has none.
#[derive(Default)]
pub struct Item {
    pub id: Option<BuildId>,
    /// Where the binary was, without the leading `/`. Empty if the cache does not say.
    pub paths: Vec<PathBuf>,
    /// Within the cache.
    pub files: Vec<PathBuf>,
    pub bytes: u64,
    /// When it was last added or recorded, in seconds since 1970.
    pub used: i64,
    inodes: FxHashSet<u64>,
}

struct Scan<'a> {
    root: &'a Folder,
    by_id: BTreeMap<Vec<u8>, Item>,
    others: Vec<Item>,
}

pub fn list(root: &Folder) -> io::Result<Vec<Item>> {
    let mut scan = Scan { root, by_id: BTreeMap::new(), others: Vec::new() };
    let names = root.names()?;
    if names.iter().any(|name| name == LINKS) {
        scan.links();
        scan.entries(root, Path::new(""));
    }
    scan.copies();
    scan.loose(JIT, |name| {
        let stem = name.strip_suffix(".map").or(name.strip_suffix(".dump"));
        stem.is_some_and(|stem| is_numbers(stem, 2))
    });
    scan.loose(STAMPED, |name| is_numbers(name, 3));
    Ok(scan.by_id.into_values().chain(scan.others).collect())
}

/// Also removes the folders that it leaves empty.
pub fn remove(root: &Folder, item: &Item) -> io::Result<()> {
    for file in &item.files {
        match root.remove(file) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => _ = file.ancestors().skip(1).try_for_each(|folder| root.remove(folder)),
        }
    }
    Ok(())
}

/// The entry that the link for this id leads to.
pub fn linked_entry(root: &Folder, id: &BuildId) -> Option<PathBuf> {
    let target = root.link_target(id.link())?;
    Some(target.strip_prefix("../..").ok().filter(|entry| entry.ends_with(id.hex()))?.into())
}

fn is_numbers(name: &str, count: usize) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_hexdigit());
    name.split('-').count() == count && name.split('-').all(is_number)
}

fn is_file(status: &Stat) -> bool {
    FileType::from_raw_mode(status.st_mode) == FileType::RegularFile
}

/// The names in a folder that are text, with that folder.
fn inside(root: &Folder, path: &Path) -> Option<(Folder, Vec<String>)> {
    let folder = root.existing(path).ok()?;
    let names = folder.names().ok()?.into_iter().flat_map(|name| name.into_string());
    Some((folder, names.collect()))
}

fn id_of(folder: &Folder, name: impl AsRef<Path>) -> Option<BuildId> {
    folder.status(&name).filter(is_file)?;
    let id = Outline::read(Source::File(&folder.read(name)?))?.build_id?;
    BuildId::recorded(&id.as_bytes()[..id.as_bytes().len().min(BuildId::LONGEST_RECORDED)])
}

impl Item {
    fn add_file(&mut self, path: PathBuf, status: &Stat) {
        self.bytes += if self.inodes.insert(status.st_ino) { status.st_size as u64 } else { 0 };
        self.files.push(path);
    }

    /// A file's own time may be that of the original, of which perf makes hard links.
    fn add_folder(&mut self, folder: &Folder, path: &Path, names: &[&str]) {
        for name in names {
            folder.status(name).filter(is_file).inspect(|it| self.add_file(path.join(name), it));
        }
        self.used = self.used.max(folder.status(".").map_or(0, |it| it.st_mtime));
    }
}

impl Scan<'_> {
    fn item(&mut self, id: BuildId) -> &mut Item {
        let kept = &id.as_bytes()[..id.as_bytes().len().min(BuildId::LONGEST_RECORDED)];
        let key = BuildId::recorded(kept).map_or_else(|| kept.to_vec(), |id| id.to_vec());
        self.by_id.entry(key).or_insert_with(|| Item { id: Some(id), ..Item::default() })
    }

    fn links(&mut self) -> Option<()> {
        for first in inside(self.root, LINKS.as_ref())?.1 {
            let Some((_, rests)) = inside(self.root, &Path::new(LINKS).join(&first)) else {
                continue;
            };
            for id in rests.iter().filter_map(|rest| BuildId::from_hex(&format!("{first}{rest}"))) {
                if linked_entry(self.root, &id).is_some() {
                    let link = id.link().into();
                    self.item(id).files.push(link);
                }
            }
        }
        Some(())
    }

    /// One id may have entries under several paths, although its link leads to only one.
    fn entries(&mut self, folder: &Folder, path: &Path) {
        for name in folder.names().unwrap_or_default() {
            let below = path.join(&name);
            if OWN_FOLDERS.iter().any(|own| below == Path::new(own)) {
                continue;
            }
            let inner = folder.existing(name.as_ref()).ok();
            let is_linked = |id: &BuildId| linked_entry(self.root, id).as_ref() == Some(&below);
            let holds = |id: &BuildId| match &inner {
                Some(inner) => {
                    IN_ENTRIES.iter().any(|file| id_of(inner, file).as_ref() == Some(id))
                }
                None => false,
            };
            let id = name.to_str().and_then(BuildId::from_hex);
            let Some(id) = id.filter(|id| is_linked(id) || holds(id)) else {
                let deeper = inner.filter(|_| below.components().count() < DEEPEST);
                deeper.inspect(|inner| self.entries(inner, &below));
                continue;
            };
            let item = self.item(id);
            item.paths.push(path.into());
            match (inner, folder.status(&name).filter(is_file)) {
                (Some(inner), _) => item.add_folder(&inner, &below, &IN_ENTRIES),
                // perf's oldest caches have the file in place of the folder.
                (None, Some(status)) => {
                    item.used = item.used.max(status.st_ctime);
                    item.add_file(below, &status);
                }
                (None, None) => {}
            }
        }
    }

    fn copies(&mut self) -> Option<()> {
        let (copies, names) = inside(self.root, COPIES.as_ref())?;
        for name in names.iter().filter(|name| name.len() == 16 && is_numbers(name, 1)) {
            let Ok(folder) = copies.existing(name.as_ref()) else { continue };
            let (path, mut alone) = (Path::new(COPIES).join(name), Item::default());
            let item = id_of(&folder, cache::BINARY).map_or(&mut alone, |id| self.item(id));
            item.add_folder(&folder, &path, &IN_COPIES);
            self.others.extend((!alone.files.is_empty()).then_some(alone));
        }
        Some(())
    }

    fn loose(&mut self, path: &str, is_own: impl Fn(&str) -> bool) -> Option<()> {
        let (folder, names) = inside(self.root, path.as_ref())?;
        for name in names.iter().filter(|name| is_own(name)) {
            let Some(status) = folder.status(name).filter(is_file) else { continue };
            let mut item = Item { used: status.st_mtime, ..Item::default() };
            item.add_file(Path::new(path).join(name), &status);
            self.others.push(item);
        }
        Some(())
    }
}
