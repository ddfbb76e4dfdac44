//! Which functions a name that a user has typed stands for, and which names are like it.

use std::ops::Range;

use perfdata::text;

use crate::demangle::demangle;

/// What compilers add to the name of a copy that callers reach in place of the function.
const CLONES: [&str; 6] = [".isra.", ".constprop.", ".part.", ".lto_priv.", ".llvm.", ".__uniq."];
const SUGGESTIONS: usize = 3;
/// The time that a comparison takes grows with the product of the lengths.
const LONGEST_COMPARED: usize = 200;

/// Demangled, and without a version or the suffix of a clone.
pub fn plain(raw: &[u8]) -> String {
    let name = text::from_bytes(raw);
    let name = name.split('@').next().unwrap_or_default();
    let end = CLONES.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len());
    demangle(&name[..end]).into_owned()
}

/// Without the return type, the parameters and the qualifiers of C++.
fn short(name: &str) -> &str {
    let Some((rest, qualifiers)) = name.rsplit_once(')') else { return name };
    if !qualifiers.is_empty() && !qualifiers.starts_with(' ') {
        return name;
    }
    let name = &rest[..last_outside_brackets(rest, '(').unwrap_or(rest.len())];
    let before_operator = name.split("operator").next().unwrap_or(name);
    &name[last_outside_brackets(before_operator, ' ').map_or(0, |space| space + 1)..]
}

fn last_outside_brackets(text: &str, wanted: char) -> Option<usize> {
    let mut depth = 0;
    let is_wanted = |&(_, letter): &(usize, char)| {
        let is_outside = depth == 0;
        depth += i32::from(matches!(letter, ')' | '>')) - i32::from(matches!(letter, '(' | '<'));
        is_outside && letter == wanted
    };
    text.char_indices().rev().find(is_wanted).map(|(index, _)| index)
}

/// Without the arguments of templates and generics.
fn generic(name: &str) -> String {
    let mut depth = 0_u32;
    let outside = |letter: &char| {
        depth += u32::from(matches!(letter, '<' | '['));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(u32::from(matches!(letter, '>' | ']')));
        is_outside
    };
    name.replace("::<", "<").chars().filter(outside).collect()
}

fn last_word(name: &str) -> &str {
    let mut words = name.rsplit(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.find(|word| !word.is_empty()).unwrap_or_default()
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| *letter != ' ')
}

pub fn find<'a>(
    name: &str,
    functions: impl Iterator<Item = (&'a [u8], Range<u64>)>,
) -> Vec<Range<u64>> {
    // A mangled name holds this as it is, which spares demangling most.
    let bare = generic(short(name));
    let word = if name.contains("operator") { "" } else { last_word(&bare) };
    let answers = |raw: &[u8]| {
        let is_candidate = str::from_utf8(raw).is_ok_and(|raw| {
            let is_cold = raw.ends_with(".cold") || raw.contains(".cold.");
            raw.contains(word) && !is_cold
        });
        is_candidate && {
            let plain = plain(raw);
            let forms = [&plain, short(&plain), &generic(short(&plain))];
            raw == name.as_bytes() || forms.into_iter().any(|form| letters(form).eq(letters(name)))
        }
    };
    let named = functions.filter(|(raw, code)| !code.is_empty() && answers(raw));
    let mut found: Vec<_> = named.map(|(_, code)| code).collect();
    found.sort_by_key(|code| (code.start, code.end));
    found.dedup_by_key(|code| code.start);
    found
}

/// The end of a message that lists the nearest names. It is empty if there are none.
pub fn suggest(name: &str, names: impl Iterator<Item = String>) -> String {
    let wanted = short(name).to_lowercase();
    let likeness = |other: &str| {
        let other = short(other).to_lowercase();
        let whole = strsim::normalized_damerau_levenshtein(&wanted, &other);
        let last = strsim::normalized_damerau_levenshtein(last_word(&wanted), last_word(&other));
        let part = if other.contains(&wanted) { 0.6 + whole / 4.0 } else { 0.0 };
        whole.max(last * 0.8 + whole * 0.1).max(part)
    };
    let compared = names.filter(|it| it != name && it.len().max(name.len()) <= LONGEST_COMPARED);
    let mut near: Vec<_> = compared.map(|it| (likeness(&it), it)).filter(|it| it.0 > 0.5).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    near.dedup();
    let near: Vec<_> = near.into_iter().take(SUGGESTIONS).map(|(_, name)| name).collect();
    if near.is_empty() { String::new() } else { format!("; did you mean {}?", near.join(" or ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 10] = [
        "serve",
        "serve.part.0",
        "serve.part.0.cold",
        "server",
        "_ZN3net6Server6handleEi",
        "_ZN3net6Server6handleEd",
        "_ZN3net6Server6handleEd.cold",
        "_ZN3net4pushIiEEvT_",
        "main.(*Pool).Get[go.shape.int]",
        "open@@GLIBC_2.2.5",
    ];

    #[test]
    fn a_name_stands_for_its_overloads_instances_and_clones() {
        let found = |name| -> Vec<u64> {
            let functions = NAMES.iter().zip(0..).map(|(raw, at)| (raw.as_bytes(), at..at + 1));
            find(name, functions).into_iter().map(|code| code.start).collect()
        };
        assert_eq!(found("serve"), [0, 1]);
        assert_eq!(found("net::Server::handle"), [4, 5]);
        assert_eq!(found("net::Server::handle( int )"), [4]);
        assert_eq!(found("_ZN3net6Server6handleEd"), [5]);
        assert_eq!((found("net::push"), found("net::push<int>")), (vec![7], vec![7]));
        assert_eq!(found("main.(*Pool).Get"), [8]);
        assert_eq!(found("open"), [9]);
        assert_eq!(found("handle"), []);
    }

    #[test]
    fn the_nearest_names_come_first() {
        let near = |name| suggest(name, NAMES.iter().map(|raw| plain(raw.as_bytes())));
        assert!(near("sevre").starts_with("; did you mean serve "), "{}", near("sevre"));
        for typed in ["handle", "net::Server::handle(char)"] {
            assert!(near(typed).starts_with("; did you mean net::Server::handle"), "{typed}");
        }
        assert_eq!(near("unrelated_words"), "");
    }
}
