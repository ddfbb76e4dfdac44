//! A stripped function is named by its address, which means another function in another build.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Run;
use crate::{Notice, NoticeCode};

pub(super) type Binaries = BTreeSet<Arc<str>>;

/// The binaries with sampled stripped functions that are not known to be one build throughout.
pub(super) fn rebuilt(sides: &[Vec<Run>; 2]) -> Binaries {
    let mut stripped = Binaries::new();
    let mut builds = BTreeMap::<Arc<str>, BTreeSet<_>>::new();
    for run in sides.iter().flatten() {
        let (recording, profile) = (run.recording(), &run.profile);
        let mut images = FxHashSet::default();
        for row in &profile.rows {
            let function = recording.function(profile.stack(row.stack)[0]);
            let name = &function.module.name;
            if function.stripped {
                stripped.insert(name.clone());
            }
            if let Some(image) = function.module.image.filter(|image| images.insert(*image)) {
                builds
                    .entry(name.clone())
                    .or_default()
                    .insert(recording.names.symbolizer.build_id(image));
            }
        }
    }
    stripped.retain(|name| builds.get(name).is_none_or(|ids| ids.len() > 1 || ids.contains(&None)));
    stripped
}

pub(super) fn notice(rebuilt: &Binaries) -> Option<Notice> {
    let text = format!(
        "the stripped functions of {} are compared as one, since their addresses match only \
         under one build id; install the debug files of each build",
        rebuilt.iter().cloned().collect::<Vec<_>>().join(", ")
    );
    (!rebuilt.is_empty()).then(|| Notice::note(NoticeCode::DiffStrippedRebuilt, text))
}
