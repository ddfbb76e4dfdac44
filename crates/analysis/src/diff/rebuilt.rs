//! Binaries that were built again. A stripped function is named by its address, and a native line
//! by its number, which mean something else in another build.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Run;
use crate::{Notice, NoticeCode, NoticeSubject};

pub(super) type Binaries = BTreeSet<Arc<str>>;

/// The binaries with sampled stripped functions that are not known to be one build throughout.
pub(super) fn stripped(sides: &[Vec<Run>; 2]) -> Binaries {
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

pub(super) fn stripped_notice(rebuilt: &Binaries) -> Option<Notice> {
    let text = format!(
        "the stripped functions of {} are compared as one, since their addresses match only \
         under one build id; install the debug files of each build",
        rebuilt.iter().cloned().collect::<Vec<_>>().join(", ")
    );
    (!rebuilt.is_empty()).then(|| Notice::note(NoticeCode::DiffStrippedRebuilt, text))
}

pub(super) fn lines_notice(binaries: &Binaries) -> Option<Notice> {
    let text = format!(
        "{} changed between the recordings, and only BPF programs carry their source: lines are \
         matched by their distance from the start of their function, so trust the functions first",
        binaries.iter().cloned().collect::<Vec<_>>().join(", ")
    );
    (!binaries.is_empty()).then(|| Notice::warning(NoticeCode::DiffLinesByNumber, text))
}

/// Makes every binary with one of these names the notice's subject.
pub(super) fn about(sides: &[Vec<Run>; 2], names: &Binaries, notice: Notice) -> Notice {
    let locations = sides.iter().flatten().flat_map(|run| run.recording().ids.locations());
    let named = locations.map(|(_, it)| &it.module).filter(|it| names.contains(&it.name));
    let paths: BTreeSet<&str> = named.map(|module| &*module.path).collect();
    notice.about(NoticeSubject::Binaries(paths.into_iter().map(String::from).collect()))
}
