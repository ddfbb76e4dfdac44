//! The entries that maps are to start with, from dumps of maps.

use libbpf_rs::libbpf_sys as raw;

use super::json::Json;
use super::map::Map;
use crate::object::types::{Field, Type, Types};
use crate::object::{DeclaredMap, LoadedObject, ObjectFile};
use crate::sys::Cause;

/// The kernel keeps this much of a map's name.
const NAME_BYTES: usize = 15;

/// For each of an object's maps, its keys and values, one after the other.
#[derive(Default)]
pub struct Contents(Vec<Vec<u8>>);

impl Contents {
    /// Returns false if the object has no map of this name.
    pub fn add(&mut self, file: &mut ObjectFile, name: &str, entry: &Json) -> Result<bool, String> {
        let Some(index) = named(file, name)? else { return Ok(false) };
        let map = &file.maps()[index];
        let (key, value) =
            encode(file.types(), map, entry).map_err(|why| format!("{}: {why}", map.name))?;
        if let Some(section) = map.section.clone() {
            file.set_section(&section, value);
        } else if !map.is_array() || value.iter().any(|&byte| byte != 0) {
            self.0.resize_with(file.maps().len(), Vec::new);
            self.0[index].extend(key.into_iter().chain(value));
        }
        Ok(true)
    }

    /// `cpu`, on which the programs will run, gets the values of the dump's first CPU.
    pub fn fill(&self, object: &LoadedObject, cpu: usize) -> Result<(), Cause> {
        for (index, declared, _) in object.maps() {
            let Some(entries) = self.0.get(index).filter(|it| !it.is_empty()) else { continue };
            let (map, value_bytes) = (Map::of(object, index)?, declared.bytes_for_all_cpus());
            for (count, entry) in entries.chunks(declared.key_size + value_bytes).enumerate() {
                let (key, value) = entry.split_at(declared.key_size);
                let mut value = value.to_vec();
                if declared.is_per_cpu() {
                    value.rotate_right(cpu * declared.value_size.next_multiple_of(8) % value_bytes);
                }
                map.set(key, Some(&value)).map_err(|error| {
                    let why = match error.raw_os_error() {
                        Some(libc::E2BIG | libc::ENOSPC) => {
                            format!("it has room for {} entries", declared.max_entries)
                        }
                        _ => format!("the kernel refuses entry {}: {error}", count + 1),
                    };
                    Cause::without_fix(format!("cannot fill the map {}: {why}", declared.name))
                })?;
            }
        }
        Ok(())
    }
}

fn named(file: &ObjectFile, name: &str) -> Result<Option<usize>, String> {
    let is_named = |map: &DeclaredMap| {
        map.name == name || map.section.as_ref().is_some_and(|section| name.ends_with(section))
    };
    if let Some(index) = file.maps().iter().position(is_named) {
        return Ok(Some(index));
    }
    let is_cut = |map: &DeclaredMap| name.len() == NAME_BYTES && map.name.starts_with(name);
    only(file, is_cut)
}

/// bpftool does not name the map in a dump of one. It is the map that the dump's file is named
/// after, or else the only one that an entry fits.
pub fn guess_map(file: &ObjectFile, stem: &str, entry: &Json) -> Result<Option<String>, String> {
    let fits = |map: &DeclaredMap| {
        map.section.is_some() == entry.get("key").is_none()
            && map.is_per_cpu() == entry.get("values").is_some()
            && encode(file.types(), map, entry).is_ok()
    };
    let index = named(file, stem)?.map_or_else(|| only(file, fits), |index| Ok(Some(index)))?;
    Ok(index.map(|index| file.maps()[index].name.clone()))
}

fn only(file: &ObjectFile, is_it: impl Fn(&DeclaredMap) -> bool) -> Result<Option<usize>, String> {
    let found: Vec<_> = file.maps().iter().enumerate().filter(|(_, map)| is_it(map)).collect();
    if found.len() > 1 {
        let names: Vec<_> = found.iter().map(|(_, map)| map.name.as_str()).collect();
        return Err(format!("it fits {}; name one with --maps NAME=FILE", names.join(" and ")));
    }
    Ok(found.first().map(|it| it.0))
}

fn encode(types: &Types, map: &DeclaredMap, entry: &Json) -> Result<(Vec<u8>, Vec<u8>), String> {
    let targets =
        [raw::BPF_MAP_TYPE_DEVMAP, raw::BPF_MAP_TYPE_DEVMAP_HASH, raw::BPF_MAP_TYPE_CPUMAP];
    if !map.holds_data() && !targets.contains(&map.kind) {
        return Err("a map of this kind holds no plain data, so no dump can fill it".into());
    }
    let key = match (entry.get("key"), &map.section) {
        (_, Some(_)) => Vec::new(),
        (Some(key), None) => bytes(types, map.key_type, map.key_size, key)?,
        (None, None) => return Err("an entry has no key".into()),
    };
    let values: Vec<_> = match entry.get("values") {
        Some(Json::List(cpus)) if map.is_per_cpu() => cpus.iter().collect(),
        Some(_) => return Err("the map is not per-CPU, but the dump is".into()),
        None => vec![entry],
    };
    let mut all = Vec::new();
    // The dump may be from a machine with another number of CPUs.
    for holder in values.iter().cycle() {
        let mut value = holder.get("value").ok_or("an entry has no value")?;
        value = map.section.as_ref().and_then(|section| value.get(section)).unwrap_or(value);
        all.extend(bytes(types, map.value_type, map.value_size, value)?);
        if map.is_per_cpu() {
            all.resize(all.len().next_multiple_of(8), 0);
        }
        if all.len() >= map.bytes_for_all_cpus() {
            return Ok((key, all));
        }
    }
    Err("an entry has no value".into())
}

fn bytes(types: &Types, type_id: u32, size: usize, json: &Json) -> Result<Vec<u8>, String> {
    let byte = |item: &Json| match item {
        Json::Text(text) => u8::from_str_radix(text.strip_prefix("0x")?, 16).ok(),
        _ => None,
    };
    let raw: Option<Vec<u8>> = match json {
        Json::List(items) => items.iter().map(byte).collect(),
        _ => None,
    };
    match raw {
        Some(raw) if raw.len() == size => Ok(raw),
        Some(raw) => Err(format!("the dump has {} bytes where the map has {size}", raw.len())),
        None if type_id == 0 => {
            Err("the object gives it no types, so it needs the bytes of `bpftool -j`".into())
        }
        None => {
            let mut value = vec![0; size];
            write(types, Field::whole(type_id), json, &mut value).map(|()| value)
        }
    }
}

fn write(types: &Types, field: Field, json: &Json, value: &mut [u8]) -> Result<(), String> {
    match (json, types.get(field.type_id)) {
        (Json::Object(members), _) => members.iter().try_for_each(|(name, json)| {
            let member = if name.is_empty() { field } else { types.member(field, name)? };
            write(types, member, json, value)
        }),
        // The variables of a section.
        (Json::List(parts), Type::Record { .. }) => {
            parts.iter().try_for_each(|part| write(types, field, part, value))
        }
        (Json::List(items), _) => (items.iter().enumerate())
            .try_for_each(|(index, item)| write(types, types.element(field, index)?, item, value)),
        (Json::Number(number), Type::Array { .. }) => Err(format!("{number} is no array")),
        (Json::Text(text) | Json::Number(text), _) => types.write(field, text, value),
    }
}
