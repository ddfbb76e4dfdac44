//! The Firefox Profiler's processed format, with a track for each thread.

mod meta;

mod tables;

mod track;

use std::io::{self, Write};

use analysis::text::printable;
use analysis::timeline::Timeline;
use analysis::tree::Category;
use analysis::{Container, Selected, Thread};
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use self::meta::{Weights, milliseconds};
use self::tables::MarkerData;
use crate::about;

#[derive(Serialize)]
struct Document {
    meta: Value,
    libs: [(); 0],
    pages: [(); 0],
    threads: Vec<tables::Thread>,
}

/// The selection's samples make the call tree. Waits and spans are markers with any selection.
pub fn write(selected: &Selected, timeline: Timeline, out: &mut impl Write) -> io::Result<()> {
    let (recording, weights) = (selected.recording, Weights::new(selected));
    let (start, end) = recording.about.span();
    let whole = (0.0, milliseconds(end - start));
    let mut process_names = FxHashMap::default();
    let mut tracks = Vec::new();
    for track in timeline.into_tracks(selected) {
        let thread = recording.thread(track.thread);
        if thread.pid == thread.tid || !process_names.contains_key(&thread.pid) {
            process_names.insert(thread.pid, &thread.comm);
        }
        let mut tables = track::tables(selected, &track, &weights);
        for (id, span) in &track.spans {
            let schedule = &recording.about.schedule;
            let data = MarkerData::Span { id: *id, records_lost: schedule.has_loss(span) };
            let [from, to] =
                [span.start, span.end()].map(|it| milliseconds(it.saturating_sub(start)));
            let name = printable(schedule.name_of(span).unwrap_or(analysis::UNKNOWN));
            tables.add_marker(&name, Category::User, (from, to), data);
        }
        let container = about::container(recording, track.cgroup);
        if let Some(path) = recording.cgroup(track.cgroup) {
            let (container_id, pod_uid) = (container.id.clone(), container.pod_uid.clone());
            let data =
                MarkerData::Container { cgroup: printable(path).into(), container_id, pod_uid };
            tables.add_marker("Cgroup", Category::Process, whole, data);
        }
        tracks.push((thread, container, tables));
    }

    let notices = analysis::Shown::of_stacks(selected).notices(recording);
    if let Some((.., first)) = tracks.first_mut() {
        for notice in &notices {
            let data = MarkerData::Notice { text: about::notice_line(notice) };
            first.add_marker(notice.code.into(), Category::Process, whole, data);
        }
    }
    let mut lives_of_tid: FxHashMap<u32, u32> = FxHashMap::default();
    let threads = tracks.into_iter().map(|(thread, container, tables)| {
        let earlier = lives_of_tid.entry(thread.tid).and_modify(|lives| *lives += 1).or_default();
        tables.finish(identity(thread, *earlier, process_names[&thread.pid], &container), &weights)
    });
    let meta = meta::meta(selected, &weights, &notices);
    let document = Document { meta, libs: [], pages: [], threads: threads.collect() };
    Ok(serde_json::to_writer(out, &document)?)
}

/// `earlier` counts the threads that had its tid before.
fn identity(thread: &Thread, earlier: u32, process: &str, container: &Container) -> Value {
    let tid = thread.tid as i32;
    let container = container.id.as_ref().map(|id| format!(" (container {id:.12})"));
    json!({
        "name": printable(&thread.comm),
        "processName": format!("{}{}", printable(process), container.unwrap_or_default()),
        "pid": (thread.pid as i32).to_string(),
        // The profiler wants each tid once.
        "tid": if earlier == 0 { json!(tid) } else { json!(format!("{tid}.{earlier}")) },
        "isMainThread": thread.pid == thread.tid && earlier == 0,
        "processType": "default",
        "processStartupTime": 0,
        "processShutdownTime": null,
        "registerTime": 0,
        "unregisterTime": null,
        "pausedRanges": [],
        "showMarkersInTimeline": true,
    })
}
