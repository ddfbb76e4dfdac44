//! What every view must say about BPF programs.

use std::collections::BTreeSet;
use std::sync::Arc;

use perfdata::attr::field;
use perfdata::extension::{Notice, NoticeCode, NoticeSubject};

use super::blind_spots::{self, Exposure};
use super::{Summary, dispatch, name, name_at};
use crate::{CodeKind, Recording};

pub(crate) fn notices(recording: &Recording) -> Vec<Notice> {
    let mut notices = without_source(recording);
    notices.extend(hidden(recording));
    notices.extend(dispatch::notice(recording));
    notices
}

/// The sampled programs whose lines cannot be shown.
fn without_source(recording: &Recording) -> Vec<Notice> {
    let in_bpf = recording.ids.locations().filter(|(_, it)| it.module.kind == CodeKind::Bpf);
    let sampled = in_bpf.map(|(id, _)| id);
    let (mut not_saved, mut lineless) = (BTreeSet::new(), BTreeSet::new());
    for location in sampled {
        let id = recording.location(location).module.program();
        let group = match id.and_then(|id| recording.names.bpf.program(id)) {
            Some(program) if !program.lines.is_empty() => {
                if recording.names.bpf.function_name(program.id, 0).is_some() {
                    continue;
                }
                &mut not_saved
            }
            Some(program) if program.has_code() => &mut lineless,
            _ => &mut not_saved,
        };
        group.insert(name_at(recording, location));
    }

    let mut notices = Vec::new();
    if !not_saved.is_empty() {
        let text = format!(
            "the recording lacks the code or source of {}, whose samples have no line and no map; \
             record as root with `perfbee record --bpf-capture exact`",
            list(&not_saved)
        );
        notices
            .push(Notice::warning(NoticeCode::BpfSourceMissing, text).about(subject(&not_saved)));
    }
    notices.extend((!lineless.is_empty()).then(|| no_btf(&lineless)));
    notices
}

pub(crate) fn no_btf(names: &BTreeSet<Arc<str>>) -> Notice {
    let text = format!(
        "no source lines for {}, loaded without BTF line information; compile with `clang -g`, \
         or for aya with `-C debuginfo=2 -C link-arg=--btf`",
        list(names)
    );
    Notice::note(NoticeCode::BpfNoBtf, text).about(subject(names))
}

/// For a view that counts helpers in, of events that cannot tell who called them.
pub fn helpers_uncounted(recording: &Recording, events: &[usize]) -> Option<Notice> {
    let mut events = events.iter().filter_map(|&event| recording.events().get(event));
    let text = "without stacks, BPF programs are not charged for the helpers and map operations \
                that they call, nor for all of their dispatch; record with -g";
    let has_programs = recording.names.bpf.programs().next().is_some();
    (has_programs && events.any(|event| !event.attr.samples(field::CALLCHAIN)))
        .then(|| Notice::warning(NoticeCode::BpfHelpersUncounted, text))
}

/// For a view that shows the kernel's timing beside the samples.
pub fn disagreement(summaries: &[Summary]) -> Option<Notice> {
    let differing = summaries.iter().filter(|it| it.kernel.is_some_and(|kernel| kernel.disagrees));
    let names: BTreeSet<_> = differing.map(|summary| summary.name.clone()).collect();
    let text = || {
        format!(
            "the samples and the kernel's own timing disagree on {}: the kernel also counts runs \
             with interrupts off, runs outside the recorded tasks, and time spent preempted",
            list(&names)
        )
    };
    (!names.is_empty())
        .then(|| Notice::warning(NoticeCode::BpfStatsDisagree, text()).about(subject(&names)))
}

/// The loaded programs that the sampling event may be unable to see.
fn hidden(recording: &Recording) -> Option<Notice> {
    let mut events = recording.events().iter();
    let event = events.find(|event| blind_spots::is_maskable(recording, event))?.name.clone();
    let was_idle = |id| {
        let stats = recording.about.programs.lives.get(&id).and_then(|life| life.stats);
        stats.is_some_and(|stats| stats.runs == 0)
    };
    let exposed: Vec<_> = (recording.names.bpf.programs())
        .filter(|program| blind_spots::is_of_interest(recording, program) && !was_idle(program.id))
        .map(|program| (blind_spots::exposure(recording, program), program.id))
        .collect();
    let worst = exposed.iter().map(|(exposure, _)| *exposure).max()?;
    let verb = match worst {
        Exposure::Visible => return None,
        Exposure::Uncertain => "may hide",
        Exposure::InterruptsOff => "hides",
    };
    let ids = exposed.into_iter().filter(|(exposure, _)| *exposure == worst);
    let hidden = ids.map(|(_, id)| name(recording, id)).collect();
    let names = list(&hidden);
    let has_stats = recording.about.programs.lives.values().any(|life| life.stats.is_some());
    let way_out = match has_stats {
        true => "`report --sort prog` shows the kernel's own timing",
        false => "`perfbee record --bpf-stats` gives the kernel's own timing",
    };
    let text = format!(
        "{event} cannot sample with interrupts off, which {verb} {names}; that time lands on \
         whatever runs next; {way_out}"
    );
    Some(Notice::note(NoticeCode::BpfInterruptsOff, text).about(subject(&hidden)))
}

fn subject(names: &BTreeSet<Arc<str>>) -> NoticeSubject {
    NoticeSubject::Programs(names.iter().map(ToString::to_string).collect())
}

fn list(names: &BTreeSet<Arc<str>>) -> String {
    format!("the BPF program{} {}", if names.len() == 1 { "" } else { "s" }, super::list(names))
}
