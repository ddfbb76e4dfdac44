//! The longest waits, as text and as JSON.

use std::io::{self, Write};

use analysis::text::printable;
use analysis::waits::DescribedWait;
use export::duration;
use serde_json::{Value, json};

use super::text::{seconds, stack, thread_name};

pub fn write(out: &mut impl Write, waits: &[DescribedWait<'_>]) -> io::Result<()> {
    if waits.is_empty() {
        return writeln!(out, "No wait was recorded that is long enough and passes the filters.");
    }
    writeln!(out, "The longest waits:\n\n{:>10}  {:>15}  Thread", "Length", "Start")?;
    for wait in waits {
        let (length, start) = (duration(wait.length), seconds(wait.start));
        let DescribedWait { thread, state, reason, .. } = wait;
        writeln!(out, "\n{length:>10}  {start:>15}  {}, {state}: {reason}", thread_name(thread))?;
        writeln!(out, "{:12}in {}", "", stack(&wait.own_functions))?;
        if let Some(waker) = &wait.waker {
            writeln!(out, "{:12}waker: {}", "", printable(waker))?;
        }
        if !wait.waker_stack.is_empty() {
            writeln!(out, "{:12}in {}", "", stack(&wait.waker_stack))?;
        }
        if let Some(preemptor) = &wait.preemptor {
            writeln!(out, "{:12}preemptor: {}", "", printable(preemptor))?;
        }
    }
    Ok(())
}

pub fn as_json(wait: &DescribedWait<'_>) -> Value {
    json!({
        "length_ns": wait.length, "start_ns": wait.start,
        "pid": wait.thread.pid, "tid": wait.thread.tid, "comm": &*wait.thread.comm,
        "state": wait.state, "reason": wait.reason, "stack": wait.stack,
        "waker": wait.waker, "waker_stack": wait.waker_stack, "preemptor": wait.preemptor,
    })
}
