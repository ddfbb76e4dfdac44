//! Lists. Commas and line breaks part their items, and `file://PATH` stands for a file's lines.

use std::ffi::OsStr;
use std::fs::File;
use std::marker::PhantomData;

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, Command, ValueEnum};

use super::{List, text};

const LONGEST_FILE: usize = 64 << 20;
const BRACKETS: [(u8, u8); 4] = [(b'(', b')'), (b'[', b']'), (b'{', b'}'), (b'<', b'>')];

/// Names that may hold spaces, and commas within brackets. An empty one keeps its place.
pub fn places(list: &str) -> Result<List<String>> {
    let mut items: Vec<&str> = Vec::new();
    for line in lines(list) {
        // A comma may come before the line break.
        items.pop_if(|last| last.is_empty());
        items.extend(split_outside_brackets(line).into_iter().map(text::trim));
    }
    let mut names = Vec::new();
    for item in items {
        match item.strip_prefix("file://") {
            Some(path) => names.extend(read(text::trim(path))?),
            None => names.push(item.to_owned()),
        }
    }
    not_empty(names)
}

/// As [`places`], without the empty ones.
pub fn names(list: &str) -> Result<List<String>> {
    Ok(places(list)?.into_iter().filter(|name| !name.is_empty()).collect())
}

/// Items that hold no spaces, so that spaces part them too.
pub fn words(list: &str) -> Result<List<String>> {
    not_empty(names(list)?.iter().flat_map(|name| split_words(name)).collect())
}

/// As [`words`], but a pinned path, a probe or an event with terms stays whole.
pub fn words_or_paths(list: &str) -> Result<List<String>> {
    let split = |name: &String| match name.contains(['/', '{']) || capture::event::is_probe(name) {
        true => vec![name.clone()],
        false => split_words(name),
    };
    not_empty(names(list)?.iter().flat_map(split).collect())
}

pub fn ids(list: &str) -> Result<List<u32>> {
    let id = |word: &String| word.parse().map_err(|_| anyhow!("`{word}` is not the id of a task"));
    words(list)?.iter().map(id).collect()
}

/// A list of the variants of `T`, which the help and the shells' completions offer.
#[derive(Clone)]
pub struct Choices<T>(PhantomData<T>);

impl<T: ValueEnum + Send + Sync + 'static> TypedValueParser for Choices<T> {
    type Value = List<T>;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        list: &OsStr,
    ) -> Result<List<T>, clap::Error> {
        choices::<T>.parse_ref(command, flag, list)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(T::value_variants().iter().filter_map(T::to_possible_value)))
    }
}

pub fn of<T>() -> Choices<T> {
    Choices(PhantomData)
}

fn choices<T: ValueEnum>(list: &str) -> Result<List<T>> {
    let choice = |word: &String| {
        T::from_str(word, false).map_err(|_| {
            let known = T::value_variants().iter().filter_map(T::to_possible_value);
            let known: Vec<_> = known.map(|value| value.get_name().to_owned()).collect();
            anyhow!("`{word}` is none of the possible values: {}", known.join(", "))
        })
    };
    words(list)?.iter().map(choice).collect()
}

/// [`words`] with commas between them, for a list that has a grammar of its own.
pub fn joined(list: &str) -> Result<String> {
    Ok(words(list)?.join(","))
}

/// In the form that [`capture::sys::cpus::parse`] reads.
pub fn cpus(list: &str) -> Result<String> {
    Ok(joined(list)?.replace(",-", "-").replace("-,", "-"))
}

/// In the form that [`capture::event::parse`] reads.
pub fn events(list: &str) -> Result<String> {
    Ok(words_or_paths(list)?.join(","))
}

/// No list at all means everything, which a `$(pgrep NAME)` that found nothing must not.
fn not_empty(items: Vec<String>) -> Result<Vec<String>> {
    ensure!(items.iter().any(|item| !item.is_empty()), "the list is empty");
    Ok(items)
}

fn read(path: &str) -> Result<Vec<String>> {
    let contents = File::open(path).and_then(|file| text::read(file, LONGEST_FILE));
    let contents = contents.with_context(|| format!("cannot read {path}"))?;
    let names: Vec<_> = lines(&contents).map(str::to_owned).collect();
    ensure!(!names.is_empty(), "{path} is empty");
    Ok(names)
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r']).map(text::trim).filter(|line| !line.is_empty())
}

fn split_words(text: &str) -> Vec<String> {
    let words = text.split(|character| character == ',' || text::is_padding(character));
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// The comma in `map<a, b>` or `a{1,2}` belongs to its name. A bracket that is never closed, as in
/// a thread's name that was cut, holds nothing together.
fn split_outside_brackets(line: &str) -> Vec<&str> {
    let (mut commas, mut open) = (Vec::new(), Vec::new());
    let is_operator = |at: usize| {
        let before = &line.as_bytes()[..at];
        before.ends_with(b"operator") || before.ends_with(b"operator<") || before.ends_with(b"-")
    };
    for (at, byte) in line.bytes().enumerate() {
        if byte == b',' {
            commas.push(at);
        } else if matches!(byte, b'<' | b'>') && is_operator(at) {
            continue;
        } else if let Some(&(_, closer)) = BRACKETS.iter().find(|pair| pair.0 == byte) {
            open.push((closer, commas.len()));
        } else if let Some((_, outside)) = open.pop_if(|last| last.0 == byte) {
            commas.truncate(outside);
        }
    }
    let starts = [0].into_iter().chain(commas.iter().map(|comma| comma + 1));
    starts.zip(commas.iter().chain([&line.len()])).map(|(start, &end)| &line[start..end]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_and_line_breaks_give_the_clean_list() {
        for list in ["1,2", "1, 2", " 1 2 ", "1\n2\n", "\u{feff}1\r\n2\r", "1,\n\n2,", "1\t2"] {
            assert_eq!(ids(list).unwrap(), [1, 2], "{list:?}");
        }
        assert_eq!(cpus("0 - 2,\n5 7").unwrap(), "0-2,5,7");
        assert_eq!(
            events("cs faults,\n{a, b}:u\ncpu/x=1, y/").unwrap(),
            "cs,faults,{a, b}:u,cpu/x=1,y/"
        );
        assert_eq!(places(",a,,\r\nb,").unwrap(), ["", "a", "", "b", ""]);
    }

    #[test]
    fn names_keep_their_own_spaces_and_commas() {
        for expected in [
            &["Web Content", "map<int, f(a, b)>::at", "main"][..],
            &["operator<<", "main", "operator>>", "a<b, c>::operator->"],
            &["cut(short", "[kernel.kallsyms]", "^a{1,2}$"],
        ] {
            assert_eq!(names(&expected.join(" , ")).unwrap(), expected);
        }
    }

    #[test]
    fn a_list_of_nothing_is_refused() {
        for list in ["", " \n", ",", "\u{feff}", "file:///dev/null"] {
            assert!(names(list).unwrap_err().to_string().ends_with("is empty"), "{list:?}");
        }
    }

    #[test]
    fn a_file_has_a_name_a_line_in_utf8() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let with = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            names(&format!("z, file://{} ", file.path().display())).map_err(|it| format!("{it:#}"))
        };
        assert_eq!(with(b"\xef\xbb\xbfa b \r\n\r\nc,d").unwrap(), ["z", "a b", "c,d"]);
        for utf16 in [&b"\xff\xfea\0"[..], b"a\0b\0"] {
            assert!(with(utf16).unwrap_err().contains("UTF-16"));
        }
    }
}
