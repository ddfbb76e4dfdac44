//! From `-e`, and the flags that qualify it, to events that can be opened.

mod flags;
mod probes;

use capture::event::{self, Error, Spec, catalog};
pub use flags::Flags;
pub use probes::{markers_in, place_probes};
use symbols::probes::suggest;

/// The events of each `-e` in turn, with their filters.
pub fn parse<'a>(
    lists: impl IntoIterator<Item = &'a str>,
    flags: &Flags,
) -> anyhow::Result<Vec<Spec>> {
    let mut lists = event::parse_each(lists).map_err(with_nearest)?;
    flags.apply(&mut lists)?;
    Ok(lists.concat())
}

fn with_nearest(error: Error) -> anyhow::Error {
    let similar = match &error {
        Error::Unknown(name) => nearest(name),
        Error::Bad { event, problem } if problem.ends_with("its terms") => nearest(event),
        _ => return error.into(),
    };
    match similar.is_empty() {
        true => anyhow::anyhow!("{error}; `perfbee list` names the events"),
        false => anyhow::anyhow!("{error}{similar}"),
    }
}

/// The end of a message, or nothing.
pub fn nearest(name: &str) -> String {
    let all = catalog::counters().into_iter().chain(catalog::tracepoints().unwrap_or_default());
    suggest(name, all.flat_map(|it| it.alias.map(str::to_owned).into_iter().chain([it.name])))
}
