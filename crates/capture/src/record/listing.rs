//! Lists the target's processes that are older than the recording.

use perfdata::extension::{Notice, NoticeCode, NoticeSubject};

use super::events::Events;
use super::pipeline::Pipeline;
use super::{Error, existing};
use crate::sys::procfs;
use crate::target::{self, Scope};

/// The rings are drained meanwhile, since this can take seconds.
pub fn list_existing(
    scope: &Scope,
    inherit: bool,
    events: &mut Events,
    pipeline: &mut Pipeline,
) -> Result<(), Error> {
    if let Some(cgroups) = &mut pipeline.inspector.cgroups {
        cgroups.name_all(&mut pipeline.names);
    }
    let mut pids = match scope {
        Scope::Command { pid } => {
            // The first samples are taken in `exec`, before it has given the task its name.
            pipeline.take(|_, out| existing::name_task(*pid, *pid, b"perfbee-exec", out));
            return Ok(());
        }
        // More may have inherited the events since the attach.
        Scope::Processes(_) if inherit => target::with_descendants(&events.attached)?,
        Scope::Processes(pids) => pids.clone(),
        Scope::Threads(tids) => tids.iter().filter_map(|&tid| procfs::process_of(tid)).collect(),
        Scope::Machine { .. } => {
            name_pid_zero(pipeline);
            procfs::processes()?
        }
    };
    pids.sort_unstable();
    pids.dedup();
    let mut unreadable = Vec::new();
    for pid in pids {
        let readable = pipeline.take(|it, out| existing::process(pid, &mut it.binaries, out));
        unreadable.extend((!readable).then_some(pid));
        for some in procfs::threads_of(pid).unwrap_or_default().chunks(256) {
            let others = some.iter().filter(|&&tid| tid != pid);
            pipeline.take(|_, out| others.for_each(|&tid| existing::task(pid, tid, out)));
            pipeline.drain(events, |_| {});
        }
    }
    unreadable.retain(|&pid| pipeline.inspector.user.as_mut().is_none_or(|user| user.has_now(pid)));
    if !unreadable.is_empty() {
        pipeline.notify(unreadable_mappings(unreadable));
    }
    Ok(())
}

fn name_pid_zero(pipeline: &mut Pipeline) {
    if !pipeline.inspector.hides_outsiders {
        return pipeline.take(|_, out| existing::name_task(0, 0, b"swapper", out));
    }
    pipeline.take(|_, out| existing::name_task(0, 0, b"[outside]", out));
    let text = "idle time and every task outside this pid namespace appear as one task, \
                `[outside]`; record in the host's pid namespace to tell them apart";
    pipeline.notify(Notice::warning(NoticeCode::PidNamespace, text));
}

fn unreadable_mappings(pids: Vec<u32>) -> Notice {
    let cause = match rustix::process::geteuid().is_root() {
        true => "a security module, or the lack of CAP_SYS_PTRACE, hides their mappings",
        false => "reading another user's mappings needs CAP_SYS_PTRACE; run as root",
    };
    let text = format!("the code of {} processes has no names: {cause}", pids.len());
    Notice::warning(NoticeCode::MappingsUnreadable, text).about(NoticeSubject::Processes(pids))
}
