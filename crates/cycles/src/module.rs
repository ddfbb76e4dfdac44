//! What the source of a crate says about its modules.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The names of a path, such as `["super", "cell", "Cell"]`.
pub type Names = Vec<String>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// What each name of a `use` stands for.
    pub imports: BTreeMap<String, Names>,
    /// Every path in its code. To hand a name on with `pub use` is not to depend on it.
    pub paths: Vec<Names>,
}

/// The modules that have a file, by their path from the root. Tests are left out.
pub fn read_crate(root: &Path) -> Result<BTreeMap<Names, Module>> {
    let mut modules = BTreeMap::new();
    let mut unread = vec![(Names::new(), root.to_owned())];
    while let Some((path, file)) = unread.pop() {
        let name = file.display().to_string();
        let text = std::fs::read_to_string(&file).with_context(|| format!("cannot read {name}"))?;
        let tokens = text.parse().map_err(|error| anyhow!("cannot parse {name}: {error}"))?;
        let (mut module, mut children) = (Module { file, ..Module::default() }, Vec::new());
        module.scan(tokens, &mut children);
        for child in children {
            let path = [&path[..], &[child]].concat();
            let stem = root.with_file_name(path.join("/"));
            let file = stem.with_extension("rs");
            unread.push((path, if file.exists() { file } else { stem.join("mod.rs") }));
        }
        modules.insert(path, module);
    }
    Ok(modules)
}

impl Module {
    fn scan(&mut self, tokens: TokenStream, children: &mut Vec<String>) {
        use TokenTree::{Group, Ident, Punct};
        let tokens: Vec<_> = tokens.into_iter().collect();
        let (mut rest, mut is_public) = (&tokens[..], false);
        while let [first, after @ ..] = rest {
            let was_public = std::mem::take(&mut is_public);
            rest = match (first, after) {
                (Group(attribute), _)
                    if attribute.to_string().replace(' ', "") == "[cfg(test)]" =>
                {
                    after.iter().position(ends_item).map_or(&[], |end| &after[end + 1..])
                }
                (Ident(word), [Group(_), after @ ..] | after) if word == "pub" => {
                    is_public = true;
                    after
                }
                (Ident(word), [Ident(name), Punct(_), after @ ..]) if word == "mod" => {
                    children.push(name.to_string());
                    after
                }
                (Ident(word), _) if word == "use" => take_paths(after, &[], &mut |name, path| {
                    self.paths.extend((!was_public).then(|| path.clone()));
                    self.imports.insert(name, path);
                }),
                // A field or a method.
                (Punct(dot), [Ident(_), after @ ..]) if dot.as_char() == '.' => after,
                (Ident(word), _) => {
                    let is_type = word.to_string().starts_with(char::is_uppercase);
                    take_paths(rest, &[], &mut |_, path| {
                        self.paths.extend((is_type || path.len() > 1).then_some(path));
                    })
                }
                (Group(group), _) => {
                    self.scan(group.stream(), children);
                    after
                }
                _ => after,
            };
        }
    }
}

fn ends_item(token: &TokenTree) -> bool {
    match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        TokenTree::Punct(punct) => punct.as_char() == ';',
        _ => false,
    }
}

/// Gives `found` the name and the whole path of each leaf of `a::{b, c as d}`, and returns the
/// tokens that follow.
fn take_paths<'a>(
    tokens: &'a [TokenTree],
    prefix: &[String],
    found: &mut dyn FnMut(String, Names),
) -> &'a [TokenTree] {
    use TokenTree::{Group, Ident, Punct};
    let with = |name: &proc_macro2::Ident| match name == "self" && !prefix.is_empty() {
        true => prefix.to_vec(),
        false => [prefix, &[name.to_string()]].concat(),
    };
    match tokens {
        [Ident(name), Punct(a), Punct(b), rest @ ..] if [a.as_char(), b.as_char()] == [':'; 2] => {
            take_paths(rest, &with(name), found)
        }
        [Ident(name), Ident(word), Ident(alias), rest @ ..] if word == "as" => {
            found(alias.to_string(), with(name));
            rest
        }
        [Ident(name), rest @ ..] => {
            let path = with(name);
            found(path[path.len() - 1].clone(), path);
            rest
        }
        [Group(group), rest @ ..] => {
            let inner: Vec<_> = group.stream().into_iter().collect();
            for tree in inner.split(|token| matches!(token, Punct(it) if it.as_char() == ',')) {
                if !tree.is_empty() {
                    take_paths(tree, prefix, found);
                }
            }
            rest
        }
        _ => {
            found("*".into(), prefix.to_vec());
            tokens
        }
    }
}
