//! Where the debug file of a binary may be, within the root that the binary ran in.

use std::path::{Path, PathBuf};

use crate::build_id::BuildId;

pub const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Each kind in the order in which it is tried.
pub struct DebugPlaces {
    pub by_id: Option<PathBuf>,
    pub by_link: Vec<PathBuf>,
    pub by_name: Vec<PathBuf>,
}

impl DebugPlaces {
    /// For the binary at `path`, with this build id and this name in its `.gnu_debuglink`.
    pub fn new(path: &Path, id: Option<&BuildId>, link: Option<&Path>) -> Self {
        let root = Path::new(DEBUG_ROOT);
        let in_root = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        let by_link = path.parent().zip(link).map(|(folder, name)| {
            let beside = folder.join(name);
            vec![beside.clone(), folder.join(".debug").join(name), in_root(&beside)]
        });
        let by_name = id.map(|_| {
            let named = in_root(path);
            vec![named.with_added_extension("debug"), named, path.with_added_extension("debug")]
        });
        Self {
            by_id: id.map(|id| root.join(id.link() + ".debug")),
            by_link: by_link.unwrap_or_default(),
            by_name: by_name.unwrap_or_default(),
        }
    }

    pub fn all(self) -> impl Iterator<Item = PathBuf> {
        self.by_id.into_iter().chain(self.by_link).chain(self.by_name)
    }
}
