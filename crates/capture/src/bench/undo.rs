//! Puts maps back as they were before a pass.
//!
//! Every pass changes the same entries, so one pass tells which to write. Writing all would push
//! the program out of the caches.

use std::io;

use rustc_hash::FxHashMap;

use super::map::Map;
use crate::object::LoadedObject;

type Entries = FxHashMap<Box<[u8]>, Box<[u8]>>;

/// The entries of maps, by each map's index.
pub struct Snapshot(Vec<(usize, Entries)>);

pub struct Undo {
    /// Only of the maps that a pass changes.
    start: Snapshot,
    steps: Vec<Step>,
}

struct Step {
    map: usize,
    key: Box<[u8]>,
    value: Option<Box<[u8]>>,
}

fn entries(object: &LoadedObject, map: usize) -> io::Result<Entries> {
    let mut entries = Entries::default();
    Map::of(object, map)?.each(|key, value| _ = entries.insert(key.into(), value.into()));
    Ok(entries)
}

impl Snapshot {
    pub fn of(object: &LoadedObject) -> io::Result<Self> {
        let maps = object.maps().filter(|map| map.1.holds_data() && !map.1.is_constant());
        maps.map(|(map, ..)| Ok((map, entries(object, map)?))).collect::<Result<_, _>>().map(Self)
    }
}

impl Undo {
    pub fn back_to(mut start: Snapshot, object: &LoadedObject) -> io::Result<Self> {
        let mut steps = Vec::new();
        for (map, before) in std::mem::take(&mut start.0) {
            let after = entries(object, map)?;
            // Removing comes first, since the map may be full.
            let added = after.keys().filter(|key| !before.contains_key(*key));
            let changed = before.iter().filter(|(key, value)| after.get(*key) != Some(value));
            let keys = added.chain(changed.map(|entry| entry.0));
            let count = steps.len();
            steps.extend(keys.map(|key| Step {
                map,
                key: key.clone(),
                value: before.get(key).cloned(),
            }));
            if steps.len() > count {
                start.0.push((map, before));
            }
        }
        Ok(Self { start, steps })
    }

    /// A failure shows in [`Undo::has_worked`].
    pub fn apply(&self, object: &LoadedObject) {
        for Step { map, key, value } in &self.steps {
            let _ = Map::of(object, *map).and_then(|map| map.set(key, value.as_deref()));
        }
    }

    /// Disturbs the caches as [`Undo::apply`] does, and changes nothing.
    pub fn imitate(&self, object: &LoadedObject) {
        for Step { map, key, .. } in &self.steps {
            let _ = Map::of(object, *map).and_then(|map| map.set(key, map.get(key).as_deref()));
        }
    }

    /// It has not if chance or the clock chooses the keys, or if an LRU map evicts others each time.
    pub fn has_worked(&self, object: &LoadedObject) -> bool {
        self.start.0.iter().all(|(map, before)| entries(object, *map).is_ok_and(|it| it == *before))
    }
}
