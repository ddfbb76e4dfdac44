//! Gives each distinct file a name of its own in the recording.
//!
//! A mapping record names its file by path and build id. If a file with other code has had both
//! already, or there is no id, it names an inode and a made-up generation instead. Either way a
//! [`FileStamp`] says which file that is.

use std::hash::BuildHasher;

use binary::{Version, readable};
use perfdata::extension::{FileContent, FileStamp, MachineRecord};
use perfdata::{Extension, RecordBuf};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::held::content_of;
use super::mapped::Opened;

/// Tables start again at this size, so that memory stays flat over any length of time.
const MOST_REMEMBERED: usize = 1 << 15;
const MOST_COMPARED: usize = 16;

/// The files that have had one path and one build id.
pub struct Namesakes {
    /// The key of the one that mapping records name by that id.
    pub first: u64,
    others: Vec<u64>,
    /// Their code is known to differ, so the id proves nothing.
    pub differ: bool,
}

#[derive(Default)]
pub struct Stamps {
    /// By key, which is a hash of the path, the build id and the version.
    stamps: FxHashMap<u64, FileStamp>,
    /// From the key of a file to that of an earlier one with the same code.
    twins: FxHashMap<u64, u64>,
    /// By a hash of the path and the build id. A reader never forgets these, so neither can we.
    namesakes: FxHashMap<u64, Namesakes>,
}

impl Stamps {
    pub fn namesakes(&self, path: &[u8], id: &[u8]) -> Option<&Namesakes> {
        self.namesakes.get(&FxBuildHasher.hash_one((path, id)))
    }

    /// The file's key and stamp, which is written if it is new. `read` gives the content of an
    /// earlier file.
    pub fn identify(
        &mut self,
        path: &[u8],
        file: &Opened,
        read: impl Fn(u64) -> Option<FileContent>,
        out: &mut RecordBuf,
    ) -> (u64, FileStamp) {
        if self.stamps.len() + self.twins.len() >= MOST_REMEMBERED {
            self.stamps.clear();
            self.twins.clear();
        }
        let own = FxBuildHasher.hash_one((path, &file.id, file.version));
        let key = self.twins.get(&own).copied().unwrap_or(own);
        if let Some(stamp) = self.stamps.get(&key) {
            return (key, stamp.clone());
        }
        let Version { inode, len, modified_ns, changed_ns } = file.version;
        let times = FileStamp { modified_ns, changed_ns, ..FileStamp::default() };
        // The kernel's generation stays the same when a file is overwritten.
        let (generation, build_id) = (key | 1 << 63, file.id.clone());
        let mut stamp =
            FileStamp { path: path.to_vec(), inode, generation, len, build_id, ..times };
        if !file.id.is_empty() {
            let known = self.namesakes.entry(FxBuildHasher.hash_one((path, &file.id[..])));
            let known = known.or_insert(Namesakes { first: key, others: vec![], differ: false });
            if known.first == key {
                stamp.generation = 0;
            } else {
                stamp.content = readable(&file.handle).and_then(|file| content_of(&file));
                if let Some(twin) = known.twin_of(&stamp, &mut self.stamps, read) {
                    self.twins.insert(key, twin);
                    return (twin, self.stamps[&twin].clone());
                }
                known.others.insert(0, key);
                known.others.truncate(MOST_COMPARED);
            }
        }
        out.extension(&Extension::Machine(MachineRecord::FileStamp(stamp.clone())));
        self.stamps.insert(key, stamp.clone());
        (key, stamp)
    }

    /// Writes a stamp again, now that its file has been read.
    pub fn complete(&mut self, key: u64, stamp: FileStamp, out: &mut RecordBuf) {
        if let Some(known) = self.stamps.get_mut(&key) {
            known.content = stamp.content.clone().or(known.content.take());
        }
        out.extension(&Extension::Machine(MachineRecord::FileStamp(stamp)));
    }
}

impl Namesakes {
    /// Containers have many copies of one library, which are one file to a reader.
    fn twin_of(
        &mut self,
        stamp: &FileStamp,
        stamps: &mut FxHashMap<u64, FileStamp>,
        read: impl Fn(u64) -> Option<FileContent>,
    ) -> Option<u64> {
        let content = stamp.content.as_ref()?;
        [&self.first].into_iter().chain(&self.others).copied().find(|key| {
            let Some(earlier) = stamps.get_mut(key) else { return false };
            earlier.content = earlier.content.take().or_else(|| read(*key));
            let Some(known) = &earlier.content else { return false };
            self.differ |= known.code_digest != content.code_digest
                || (known.functions == content.functions
                    && known.names_digest != content.names_digest);
            known == content && earlier.len == stamp.len
        })
    }
}
