//! What the lists of spans and of waits print alike.

use analysis::Thread;
use analysis::text::printable;

/// Text shows so many functions of a stack, and JSON all.
const MOST_FUNCTIONS: usize = 6;

/// As `script` prints it, and `--time` takes it.
pub fn seconds(time: u64) -> String {
    format!("{}.{:06}", time / 1_000_000_000, time % 1_000_000_000 / 1000)
}

pub fn thread_name(thread: &Thread) -> String {
    format!("{}:{}", thread.tid, printable(&thread.comm))
}

/// The innermost comes first.
pub fn stack(functions: &[impl AsRef<str>]) -> String {
    // A stripped function, such as `postgres+0x45d8a0`, would take the room of one that has a name.
    let all = functions.iter().map(AsRef::as_ref);
    let named: Vec<_> = all.clone().filter(|name| !name.contains("+0x")).collect();
    let functions = if named.is_empty() { all.collect() } else { named };
    let shown = functions.iter().take(MOST_FUNCTIONS).map(|name| printable(name));
    let more = (functions.len() > MOST_FUNCTIONS).then_some("...".into());
    shown.chain(more).collect::<Vec<_>>().join(" <- ")
}
