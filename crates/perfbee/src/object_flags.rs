//! The flags of the commands that load BPF object files.

use std::path::PathBuf;

use anyhow::Result;
use capture::object::{Declared, ObjectFile};

use crate::values::{List, list, text};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The program to load, by its function's name
    #[arg(long = "prog", value_name = "NAME", value_parser = list::words)]
    programs: Vec<List<String>>,
    /// Set a constant or a global variable before the load
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
}

fn setting(setting: &str) -> Result<(String, String), &'static str> {
    match setting.split_once('=').map(|(name, value)| (text::trim(name), text::trim(value))) {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("expected NAME=VALUE, such as port=53"),
    }
}

impl Args {
    pub fn programs(&self) -> Vec<String> {
        self.programs.concat()
    }

    /// Opens the objects, and sets each variable in those that have it.
    pub fn open(&self, paths: &[PathBuf]) -> Result<Vec<ObjectFile>> {
        let mut files =
            paths.iter().map(|it| ObjectFile::open(it)).collect::<Result<Vec<_>, _>>()?;
        self.set_variables(files.iter_mut().collect())?;
        Ok(files)
    }

    pub fn set_variables(&self, mut files: Vec<&mut ObjectFile>) -> Result<()> {
        for (name, value) in &self.settings {
            // Then the first object's refusal lists the names that it has.
            let is_unknown = !files.iter().any(|file| file.has_variable(name));
            for file in files.iter_mut().filter(|file| is_unknown || file.has_variable(name)) {
                file.set(name, value)?;
            }
        }
        Ok(())
    }

    /// The chosen programs of each object. Every name must be in one of them.
    pub fn choose<'a>(&self, files: &'a [ObjectFile]) -> Result<Vec<Vec<&'a Declared>>> {
        let names = self.programs();
        let has = |file: &ObjectFile, name: &str| file.programs().iter().any(|it| it.name == name);
        let are_all_empty = files.iter().all(|file| file.programs().is_empty());
        let chosen = files.iter().map(|file| {
            if file.programs().is_empty() && !are_all_empty {
                return Ok(Vec::new());
            }
            let is_asked =
                |name: &&String| has(file, name) || !files.iter().any(|it| has(it, name));
            let asked: Vec<_> = names.iter().filter(is_asked).cloned().collect();
            if asked.is_empty() && !names.is_empty() { Ok(Vec::new()) } else { file.choose(&asked) }
        });
        Ok(chosen.collect::<Result<_, _>>()?)
    }
}
