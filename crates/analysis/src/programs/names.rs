//! What programs and maps are called. The kernel cuts their names, and only BTF has the rest, so
//! different ones can end up with one name. Those get `#` and their tag or id after it.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use perfdata::extension::BpfProgram;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{LocationId, Recording, UNKNOWN};

/// The longest name that the kernel keeps.
pub const KERNEL_NAME_LEN: usize = 15;

/// The names that may have been cut, and belong to several things.
struct SharedNames {
    programs: FxHashSet<String>,
    /// For each such map, the lowest id among it and its counterparts in copies of its programs.
    maps: FxHashMap<u32, u32>,
}

impl SharedNames {
    fn of(recording: &Recording) -> Arc<Self> {
        recording.about.programs.derived(None, || Self::find(recording))
    }

    fn find(recording: &Recording) -> Self {
        let mut all: Vec<&BpfProgram> = recording.names.bpf.programs().collect();
        all.sort_unstable_by_key(|program| program.id);
        let (mut maps, mut first_copies) = (FxHashMap::default(), FxHashMap::default());
        let map_name = |id: &u32| recording.about.programs.maps.get(id).map_or("", |map| &map.name);
        for program in &all {
            let first = *first_copies.entry((program.tag, &program.name)).or_insert(program);
            for (index, id) in program.map_ids.iter().enumerate() {
                let twin = first.map_ids.get(index).filter(|twin| map_name(twin) == map_name(id));
                let lowest = twin.and_then(|twin| maps.get(twin)).copied().unwrap_or(*id);
                maps.entry(*id).or_insert(lowest);
            }
        }
        let shared_by_maps = shared(maps.iter().map(|(id, &lowest)| (map_name(id), lowest)));
        maps.retain(|id, _| shared_by_maps.contains(map_name(id)));
        Self { programs: shared(all.iter().map(|it| (it.name.as_str(), it.tag))), maps }
    }
}

/// The names of the kernel's full length that come with more than one identity.
fn shared<'a, T: Copy + Eq>(named: impl Iterator<Item = (&'a str, T)>) -> FxHashSet<String> {
    let mut first = FxHashMap::default();
    let named = named.filter(|(name, _)| name.len() == KERNEL_NAME_LEN);
    let others =
        named.filter(|&(name, identity)| *first.entry(name).or_insert(identity) != identity);
    others.map(|(name, _)| name.to_owned()).collect()
}

/// The name of a program whose cut name is also another's.
pub fn with_tag(name: &str, tag: [u8; 8]) -> String {
    format!("{name}#{:016x}", u64::from_be_bytes(tag))
}

/// Undoes [`with_tag`].
pub fn without_tag(name: &str) -> &str {
    name.split_once('#').map_or(name, |(name, _)| name)
}

/// `None` unless the program needs its tag to be told from another.
fn tagged_name(recording: &Recording, id: u32) -> Option<Arc<str>> {
    let program = recording.names.bpf.program(id).filter(|it| it.name.len() == KERNEL_NAME_LEN)?;
    let (name, tag) = (program.name.clone(), program.tag);
    let is_shared = recording.names.bpf.function_name(id, 0).is_none()
        && SharedNames::of(recording).programs.contains(&name);
    let comparable = recording.about.programs.comparable_names.get();
    let name: Arc<str> = is_shared.then(|| with_tag(&name, tag).into())?;
    comparable.is_none_or(|names| names.contains(&name)).then_some(name)
}

/// An edit changes a tag, so in recordings that are compared only the programs that all of them
/// have keep theirs. The others go by the cut name, under which old and new meet.
pub(crate) fn make_names_comparable(recordings: Vec<Recording>) {
    let tagged_names = |recording: &Recording| {
        let programs = recording.names.bpf.programs();
        programs.filter_map(|it| tagged_name(recording, it.id)).collect::<FxHashSet<_>>()
    };
    let common = recordings.iter().map(tagged_names).reduce(|a, b| &a & &b).unwrap_or_default();
    for recording in recordings {
        recording.about.programs.comparable_names.get_or_init(|| common.clone());
    }
}

/// A program's whole name, which its copies share.
pub fn name(recording: &Recording, id: u32) -> Arc<str> {
    let name = tagged_name(recording, id).or_else(|| recording.names.bpf.name(id));
    name.unwrap_or_else(|| match recording.names.bpf.program(id) {
        Some(program) => format!("bpf_prog_{:016x}", u64::from_be_bytes(program.tag)).into(),
        None => UNKNOWN.into(),
    })
}

/// The name of the program at a location in BPF code. Of a program that was not saved, only the
/// function is known.
pub fn name_at(recording: &Recording, location: LocationId) -> Arc<str> {
    match recording.location(location).module.program() {
        Some(id) if recording.names.bpf.program(id).is_some() => name(recording, id),
        _ => recording.function(location).plain_name().into(),
    }
}

pub(super) fn map_name(recording: &Recording, id: u32) -> Arc<str> {
    let lowest = SharedNames::of(recording).maps.get(&id).copied();
    match (recording.about.programs.maps.get(&id).filter(|map| !map.name.is_empty()), lowest) {
        (Some(map), Some(lowest)) => format!("{}#{lowest}", map.name).into(),
        (Some(map), None) => map.name.as_str().into(),
        (None, _) => format!("map {id}").into(),
    }
}

/// The first few, and how many more there are.
pub fn list<T: Display>(all: &BTreeSet<T>) -> String {
    let named: Vec<String> = all.iter().take(3).map(T::to_string).collect();
    match all.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
