//! Finding the programs that `-b` names.

use std::path::Path;

use perfdata::extension::program_kind_name;

use crate::sys::Cause;
use crate::sys::programs::{self, Loaded, Program};

/// The longest name that the kernel keeps.
const CUT_AT: usize = 15;
const LISTED: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selection {
    All,
    /// Each is an id, a name, a tag or a pinned path.
    Named(Vec<String>),
}

impl Selection {
    /// By ascending id.
    pub(super) fn find(&self) -> Result<Vec<Loaded>, Cause> {
        let Self::Named(words) = self else { return programs::list() };
        let (mut found, mut loaded) = (Vec::new(), None);
        for word in words {
            match word.parse() {
                _ if word.contains('/') => {
                    found.push(Program::pinned(Path::new(word))?.describe()?)
                }
                Ok(id) if word.len() != 16 => found.push(Program::by_id(id)?.describe()?),
                _ => {
                    let all = loaded.take().map_or_else(programs::list, Ok)?;
                    found.extend(by_tag_or_name(word, loaded.insert(all))?.into_iter().cloned());
                }
            }
        }
        found.sort_by_key(|program| program.id);
        found.dedup_by_key(|program| program.id);
        Ok(found)
    }
}

pub fn tag(program: &Loaded) -> String {
    format!("{:016x}", u64::from_be_bytes(program.tag))
}

/// A tag is a hash of the instructions, without the addresses of maps.
pub fn are_copies(one: &Loaded, other: &Loaded) -> bool {
    (one.tag, one.kind, &one.name) == (other.tag, other.kind, &other.name)
}

fn by_tag_or_name<'a>(word: &str, loaded: &'a [Loaded]) -> Result<Vec<&'a Loaded>, Cause> {
    // Reports tell programs apart as NAME#TAG.
    let (start, wanted) = word.split_once('#').unwrap_or(("", word));
    let fits = |it: &&Loaded| tag(it).eq_ignore_ascii_case(wanted) && it.name.starts_with(start);
    let tagged: Vec<_> = loaded.iter().filter(fits).collect();
    if !tagged.is_empty() {
        return Ok(tagged);
    }
    let mut named: Vec<_> = loaded.iter().filter(|program| program.name == word).collect();
    if named.is_empty() && start.is_empty() {
        let was_cut = |program: &Loaded| program.btf_id == 0 && program.name.len() == CUT_AT;
        named.extend(
            loaded.iter().filter(|program| was_cut(program) && word.starts_with(&program.name)),
        );
    }
    let mut different: Vec<&Loaded> = Vec::new();
    for program in &named {
        if !different.iter().any(|earlier| are_copies(earlier, program)) {
            different.push(program);
        }
    }
    match different.len() {
        1 => Ok(named),
        0 => {
            let longer =
                loaded.iter().find(|program| !word.is_empty() && program.name.starts_with(word));
            let fix = match longer {
                Some(program) => format!("did you mean {}?", program.name),
                None => "`perfbee stat -b all -- true` lists them".to_owned(),
            };
            Err(Cause::new(format!("no loaded BPF program has the name or tag `{word}`"), fix))
        }
        count => {
            let describe = |program: &&Loaded| {
                format!(
                    "id {} ({}, tag {})",
                    program.id,
                    program_kind_name(program.kind),
                    tag(program)
                )
            };
            let list: Vec<_> = different.iter().take(LISTED).map(describe).collect();
            let more = if count > LISTED { " and more" } else { "" };
            let cause =
                format!("`{word}` fits {count} different programs: {}{more}", list.join(", "));
            Err(Cause::new(cause, "choose by id or tag"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(word: &str) -> Result<Vec<u32>, String> {
        let program = |id, name: &str, tag, btf_id| Loaded {
            id,
            name: name.to_owned(),
            tag: [tag; 8],
            btf_id,
            ..Loaded::default()
        };
        let loaded = [
            program(1, "a_name_that_is_long", 0xaa, 1),
            program(2, "a_name_that_is_long", 0xaa, 2),
            program(3, "twice", 0x11, 3),
            program(4, "twice", 0x22, 4),
            program(5, "cut_at_fifteen_", 0x33, 0),
        ];
        let found = by_tag_or_name(word, &loaded).map_err(|error| error.to_string())?;
        Ok(found.iter().map(|program| program.id).collect())
    }

    #[test]
    fn names_and_tags_find_every_copy() {
        assert_eq!(ids("a_name_that_is_long"), Ok(vec![1, 2]));
        assert_eq!(ids("AAAAAAAAAAAAAAAA"), Ok(vec![1, 2]));
        assert_eq!(ids("cut_at_fifteen_characters"), Ok(vec![5]));
        assert_eq!(ids("cut_at_fifteen_#3333333333333333"), Ok(vec![5]));
        assert!(ids("cut_at_fifteen_#2222222222222222").is_err());
    }

    #[test]
    fn part_of_a_name_and_a_shared_name_are_refused() {
        assert!(ids("a_name_that_is_").unwrap_err().contains("mean a_name_that_is_long"));
        let error = ids("twice").unwrap_err();
        assert!(error.contains("id 3") && error.contains("tag 2222222222222222"), "{error}");
    }
}
