//! Where a version of CPython keeps what is read.

use super::super::messages::PythonLayout;

/// Written by `scripts/python-offsets`.
const OFFSETS: &str = include_str!("offsets.txt");

fn row(name: &str) -> impl Iterator<Item = &'static str> {
    let mut rows = OFFSETS.lines().map(str::split_whitespace);
    rows.find_map(|mut cells| (cells.next()? == name).then_some(cells)).into_iter().flatten()
}

/// The first and the last version that are known.
pub fn known_versions() -> (&'static str, &'static str) {
    (row("version").next().unwrap_or_default(), row("version").last().unwrap_or_default())
}

/// The layout of Python 3.`minor`. `published` reads the word at an offset in `_Py_DebugOffsets`,
/// which has the last say.
pub fn of(minor: u8, published: impl Fn(u64) -> Option<u64>) -> Option<PythonLayout> {
    let column = row("minor").position(|cell| cell.parse() == Ok(minor))?;
    let value = |name| match row(name).nth(column)? {
        "-" => Some(0),
        cell => match cell.split_once('@') {
            Some((_, place)) => published(place.parse().ok()?)?.try_into().ok(),
            None => cell.parse().ok(),
        },
    };
    macro_rules! from_rows {
        ($($field:ident)*) => {
            PythonLayout { $($field: value(stringify!($field))?,)* unused: 0 }
        };
    }
    Some(from_rows!(
        minor runtime_interpreters runtime_main_thread runtime_gil
        interpreter_next interpreter_threads interpreter_gil
        thread_previous thread_next thread_interpreter thread_id thread_frame thread_cframe
        cframe_frame cframe_previous
        frame_size frame_code frame_instruction frame_previous frame_owner last_python_owner
        frame_is_entry frame_generator generator_link frame_executing frame_values_top
        code_size code_name code_file code_lines code_first_line code_first_traceable
        ascii_size compact_size free_threaded
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_interpreter_publishes_replaces_the_table() {
        assert_eq!(of(12, |_| None).map(|it| it.frame_owner), Some(70));
        assert_eq!(of(13, |place| Some(place + 1)).map(|it| it.thread_id), Some(193));
        assert!(of(13, |_| None).is_none());
        assert!(of(8, Some).is_none() && of(200, Some).is_none());
    }
}
