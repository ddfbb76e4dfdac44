//! The programs that the command line names, with their constants and their maps' entries.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use capture::bench::{Json, Subject, guess_map};
use capture::sys::programs;

use super::dump;
use crate::object_flags;
use crate::values::text;

const LARGEST_DUMP: usize = 512 << 20;

pub fn open(
    objects: &[PathBuf],
    flags: &object_flags::Args,
    dumps: &[PathBuf],
) -> Result<Vec<Subject>> {
    objects.iter().try_for_each(|object| refuse_if_live(object))?;
    let names = flags.programs();
    ensure!(
        names.len() <= objects.len(),
        "--prog names more programs than there are objects; to compare two, name their object twice"
    );
    let files = flags.open(objects)?.into_iter().enumerate();
    let subjects = files.map(|(side, file)| {
        Subject::new(file, names.get(side).or(names.first()).map(String::as_str))
    });
    let mut subjects = subjects.collect::<Result<Vec<_>, _>>()?;
    for dump in dumps {
        add_dump(&mut subjects, dump)?;
    }
    // A dump may have held global data, and --set goes before that.
    flags.set_variables(subjects.iter_mut().map(|subject| &mut subject.file).collect())?;
    Ok(subjects)
}

/// Other commands take a loaded program's id, name or tag.
fn refuse_if_live(object: &Path) -> Result<()> {
    let Some(name) = object.to_str().filter(|_| !object.exists()) else { return Ok(()) };
    let is_named = |program: &programs::Loaded| {
        let tag = format!("{:016x}", u64::from_be_bytes(program.tag));
        [&program.name, &program.id.to_string(), &tag].iter().any(|it| *it == name)
    };
    ensure!(
        !programs::list().unwrap_or_default().iter().any(is_named),
        "{name} is a live program, whose maps a test run would change; name its object file, and \
         copy its maps with --maps"
    );
    Ok(())
}

fn add_dump(subjects: &mut [Subject], argument: &Path) -> Result<()> {
    let named = argument.to_str().and_then(|it| it.split_once('=')).filter(|_| !argument.exists());
    let (name, path) =
        named.map_or((None, argument), |it| (Some(text::trim(it.0)), Path::new(text::trim(it.1))));
    let cannot = || format!("cannot fill maps from {}", path.display());
    let contents =
        File::open(path).and_then(|file| text::read(file, LARGEST_DUMP)).with_context(cannot)?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let mut guessed = None;
    let mut add = |own_name: Option<&str>, entry: &Json| {
        // An empty slot.
        if entry.get("value").is_some_and(|it| matches!(it.get("error"), Some(Json::Text(_)))) {
            return Ok(());
        }
        for subject in subjects.iter() {
            if name.or(own_name).is_none() && guessed.is_none() {
                guessed = guess_map(&subject.file, &stem, entry)?;
            }
        }
        let map = name.or(own_name).or(guessed.as_deref());
        add_entry(subjects, map.ok_or("it fits no map; name one with --maps NAME=FILE")?, entry)
    };
    dump::each_entry(text::trim(&contents), &mut add)
        .map_err(|why| anyhow!(why))
        .with_context(cannot)
}

/// One of two versions may lack the map.
fn add_entry(subjects: &mut [Subject], map: &str, entry: &Json) -> Result<(), String> {
    let mut is_known = false;
    for subject in subjects.iter_mut() {
        is_known |= subject.add_entry(map, entry)?;
    }
    if is_known {
        return Ok(());
    }
    let file = &subjects[0].file;
    let known: Vec<_> = file.maps().iter().map(|map| map.name.as_str()).collect();
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    Err(format!("{} has no map `{map}`; it has {known}", file.path().display()))
}
