//! Keeps a spreadsheet from running a name as a formula.

use std::borrow::Cow;

/// Puts a `'` before a name that a spreadsheet would work out.
pub fn as_text(name: &str) -> Cow<'_, str> {
    let start = name.trim_start();
    match start.len() > 1 && start.starts_with(['=', '+', '-', '@']) {
        true => format!("'{name}").into(),
        false => name.into(),
    }
}

/// As [`as_text`], for a cell that is not quoted and so must not open a quotation either.
pub fn as_unquoted_text(name: &str) -> Cow<'_, str> {
    if name.trim_start().starts_with('"') { format!("'{name}").into() } else { as_text(name) }
}

/// For comments and call graphs among the rows. A spreadsheet splits them into cells too.
pub fn loose_lines(text: &[u8], separator: Option<&str>) -> Vec<u8> {
    let Some(separator) = separator else { return text.to_vec() };
    let text = String::from_utf8_lossy(text);
    // The branches of a call graph, and flags in advice, are safe behind their space.
    let cell = |cell| match str::starts_with(cell, ' ') && str::trim_start(cell).starts_with("--") {
        true => Cow::Borrowed(cell),
        false => as_unquoted_text(cell),
    };
    let line = |line| str::split(line, separator).map(cell).collect::<Vec<_>>().join(separator);
    text.split('\n').map(line).collect::<Vec<_>>().join("\n").into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_of_a_comment_or_a_call_graph_is_a_formula() {
        let text = b"# in a,=A1, @b,\"+c\"\n   ---main\n   =f\n";
        let expected = "# in a,'=A1,' @b,'\"+c\"\n   ---main\n'   =f\n";
        assert_eq!(loose_lines(text, Some(",")), expected.as_bytes());
        assert_eq!(loose_lines(text, None), text);
    }
}
