//! Qualified names for 3.9 and 3.10, whose code knows only its own name.
//!
//! The class of `self` may only inherit a method, and a decorator may rename a function. The
//! source says where it was defined, and is believed only if it has that name on that line.

/// A statement, or the head of a block, with its decorators.
struct Statement {
    first_line: u32,
    /// What it defines.
    name: Option<String>,
    /// The index of the definition that it is in.
    within: Option<usize>,
    is_function: bool,
    has_lambda: bool,
    has_for: bool,
}

pub struct Scopes(Vec<Statement>);

impl Scopes {
    pub fn parse(source: &str) -> Self {
        let mut statements = Vec::new();
        let (mut open, mut decorated) = (Vec::<(usize, usize)>::new(), None);
        for (line, text) in logical_lines(source) {
            let code = text.trim_start();
            if code.starts_with('@') {
                decorated.get_or_insert(line);
                continue;
            }
            let indent = text.len() - code.len();
            open.truncate(open.partition_point(|&(outer, _)| outer < indent));
            let words = code.split(|it: char| it.is_ascii() && !it.is_alphanumeric() && it != '_');
            let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
            let (name, is_function) = match words[..] {
                ["def", name, ..] | ["async", "def", name, ..] => (Some(name.to_owned()), true),
                ["class", name, ..] => (Some(name.to_owned()), false),
                _ => (None, false),
            };
            let within = open.last().map(|&(_, index)| index);
            open.extend(name.is_some().then_some((indent, statements.len())));
            let (has_lambda, has_for) = (words.contains(&"lambda"), words.contains(&"for"));
            let first_line = decorated.take().unwrap_or(line);
            statements.push(Statement {
                first_line,
                name,
                within,
                is_function,
                has_lambda,
                has_for,
            });
        }
        Self(statements)
    }

    /// What Python 3.11 would call the code `name` that starts on this line.
    pub fn qualified(&self, name: &str, line: u32) -> Option<String> {
        let found = &self.0[self.0.partition_point(|it| it.first_line <= line).checked_sub(1)?];
        let fits = match (&found.name, name) {
            (Some(defined), _) => defined == name && found.first_line == line,
            (None, "<lambda>") => found.has_lambda,
            (None, "<listcomp>" | "<setcomp>" | "<dictcomp>" | "<genexpr>") => found.has_for,
            (None, _) => false,
        };
        let mut qualified = fits.then(|| name.to_owned())?;
        let outer = |it: &Statement| self.0.get(it.within?);
        for scope in std::iter::successors(outer(found), |it| outer(it)).take(100) {
            let joint = if scope.is_function { ".<locals>." } else { "." };
            qualified = [scope.name.as_deref()?, joint, &qualified].concat();
        }
        Some(qualified)
    }
}

/// Each with the number of its first line, and without its comments and the insides of its strings.
fn logical_lines(source: &str) -> Vec<(u32, String)> {
    let (mut lines, mut text) = (Vec::new(), String::new());
    let (mut line, mut first, mut depth) = (1u32, 1, 0u32);
    let (mut rest, mut quote) = (source.trim_start_matches('\u{feff}'), None::<&str>);
    while let Some(next) = rest.chars().next() {
        let mut len = next.len_utf8();
        match (quote, next) {
            (_, '\\') if rest.starts_with("\\\r\n") => len = 3,
            (_, '\\') => len += rest[1..].chars().next().map_or(0, char::len_utf8),
            (Some(end), _) if rest.starts_with(end) => (len, quote) = (end.len(), None),
            (Some(_), _) | (None, '\r' | '\x0c') => {}
            (None, '#') => len = rest.find('\n').unwrap_or(rest.len()),
            (None, '"' | '\'') => {
                quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|it| rest.starts_with(it));
                len = quote.map_or(1, str::len);
                text.push('"');
            }
            (None, '\n') if depth == 0 => {
                lines.push((first, std::mem::take(&mut text)));
                first = line + 1;
            }
            (None, _) => {
                depth = (depth + u32::from("([{".contains(next)))
                    .saturating_sub(")]}".contains(next).into());
                text.push(next);
            }
        }
        line += u32::from(rest[..len].ends_with('\n'));
        rest = &rest[len..];
    }
    lines.push((first, text));
    lines.retain(|(_, text)| !text.trim().is_empty());
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = r#"class Hive:
    """A docstring with 'quotes' and
class Decoy:
    def fake(self): \"""
    """
    @staticmethod
    @cached(size=3,
  age=4)
    async def work(a,
b):  # a comment (
# class Decoy:
        def inner(): pass
        return [cell
                for cell in a]
    if True:
        class Cell:
            def work(self): return "\\"
def work(): pass
"#;

    #[test]
    fn a_name_has_the_scopes_that_its_definition_is_in() {
        let scopes = Scopes::parse(SOURCE);
        for (name, line, qualified) in [
            ("Hive", 1, "Hive"),
            ("work", 6, "Hive.work"),
            ("inner", 12, "Hive.work.<locals>.inner"),
            ("<listcomp>", 13, "Hive.work.<locals>.<listcomp>"),
            ("work", 17, "Hive.Cell.work"),
            ("work", 18, "work"),
        ] {
            assert_eq!(scopes.qualified(name, line).as_deref(), Some(qualified));
        }
    }

    #[test]
    fn a_source_that_has_changed_is_not_believed() {
        let scopes = Scopes::parse(SOURCE);
        for (name, line) in [("fake", 4), ("work", 7), ("rest", 6), ("<lambda>", 13), ("work", 0)] {
            assert_eq!(scopes.qualified(name, line), None, "{name}");
        }
    }
}
