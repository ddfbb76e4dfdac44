//! Links between pages.

use std::path::{Path, PathBuf};

use crate::common::markdown::{checkout, lines, pages};

fn prose(page: &Path) -> impl Iterator<Item = String> {
    lines(page).into_iter().filter(|(fence, _)| fence.is_none()).map(|(_, line)| line)
}

/// The file and the heading, which may be empty, of each link within the project.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let mut links = Vec::new();
    for line in prose(page) {
        let outside_code: String = line.split('`').step_by(2).collect();
        for rest in outside_code.split("](").skip(1) {
            let target = rest.split(')').next().unwrap();
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            if !target.contains("://") {
                let file = if file.is_empty() { page.into() } else { page.with_file_name(file) };
                links.push((file.canonicalize().unwrap_or(file), heading.to_owned()));
            }
        }
    }
    links
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    prose(page).filter(|line| line.starts_with('#')).any(|line| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).eq(anchor.chars())
    })
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in pages(&checkout().join("docs")).into_iter().chain([checkout().join("README.md")]) {
        for (file, heading) in links(&page) {
            if !file.exists() || !(heading.is_empty() || has_heading(&file, &heading)) {
                broken.push(format!("{}: {}#{heading}", page.display(), file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_can_be_reached_from_the_readme() {
    let mut unreached = pages(&checkout().join("docs"));
    let mut to_read = vec![checkout().join("README.md")];
    while let Some(page) = to_read.pop() {
        for (file, _) in links(&page) {
            to_read.extend(unreached.extract_if(.., |page| *page == file));
        }
    }
    assert!(unreached.is_empty(), "{unreached:#?}");
}
