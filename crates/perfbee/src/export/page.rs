//! What goes into the HTML page.

use analysis::function::FramePolicy;
use analysis::text::printable;
use analysis::waits::View;
use analysis::{Profile, Recording, Selected};
use anyhow::Result;
use export::html::Page;

use super::selection;

const FILES_NAMED: usize = 3;

/// A page holds every view and every event, and opens with the one that was asked for.
pub fn add_views(
    page: &mut Page,
    choice: &selection::Args,
    recording: &Recording,
    profile: &Profile,
    policy: FramePolicy,
) -> Result<()> {
    let first_view = choice.view(recording);
    let first_event =
        first_view.is_none().then(|| choice.event_selection(recording, profile)).transpose()?;
    let mut events = choice.sampled_events(recording, profile);
    for view in [View::Cpu, View::OffCpu, View::Wall, View::CriticalPath] {
        let is_first = first_view == Some(view);
        if !is_first && !recording.has_waits() {
            continue;
        }
        // A view rescales the profile's rows.
        let mut profile = profile.clone();
        let selection = match view.apply(recording, &mut profile) {
            Ok(selection) => selection,
            Err(error) if is_first => return Err(error.into()),
            Err(_) => continue,
        };
        if is_first {
            selection::require_cost(&profile, &selection)?;
        }
        page.add(
            &Selected { recording, profile: &profile, selection: &selection, policy },
            is_first,
        );
        events.retain(|event| first_view.is_none() || !selection.events.contains(&event.events[0]));
    }
    for selection in &events {
        page.add(
            &Selected { recording, profile, selection, policy },
            first_event.as_ref() == Some(selection),
        );
    }
    Ok(())
}

/// Whoever sends the page on must know this.
pub fn source_note(page: &Page) -> Option<String> {
    // A program's own files matter more than headers, or than the BPF programs that it ran into.
    let mut files = Vec::from_iter(page.source_files());
    files.sort_by_key(|path| path.ends_with(".h") || path.ends_with(".bpf.c"));
    let name = |path: &str| printable(path.rsplit('/').next().unwrap_or(path)).into_owned();
    let named: Vec<_> = files.iter().take(FILES_NAMED).map(|path| name(path)).collect();
    let more = match files.len() - named.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    (!files.is_empty()).then(|| {
        format!("holds source code from {}{more}; --no-source leaves it out", named.join(", "))
    })
}
