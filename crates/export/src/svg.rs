//! Flame graphs as pictures: of one profile, or of the change between two.

use std::io::{self, Write};

use analysis::diff::{self, Diff, Run};
use analysis::text::printable;
use analysis::tree::{Category, Detail, Tree};
use analysis::{Notice, Selected};

use crate::about;

const WIDTH: u32 = 1200;
const MARGIN: u32 = 12;
const ROW: u32 = 18;
const LETTERS_IN_A_LINE: usize = 160;
/// The share below which a frame is left out. Its cost stays in its caller's width.
const NARROWEST: f64 = 0.0002;
const UNCHANGED: &str = "#e4e2dc";

struct Heading {
    title: String,
    subtitle: String,
    legend: Vec<(String, &'static str)>,
    notices: Vec<Notice>,
}

pub fn write(selected: &Selected, out: &mut impl Write) -> io::Result<()> {
    let Selected { recording, selection, .. } = *selected;
    let mut tree = Tree::new(Detail::Containers);
    let ends = tree.add(selected);
    let costs = tree.total_costs(ends.into_iter().map(|(node, row)| (node, row.total())));
    let total = costs[0].period;
    let is_used = |it: &Category| tree.labels().iter().any(|label| label.category == *it);
    let categories = Category::ALL.into_iter().skip(1).filter(is_used);
    let mut facts = about::facts(recording);
    facts.insert(0, about::total(selection, total));
    let heading = Heading {
        title: about::title(recording),
        subtitle: facts.join(" · "),
        legend: categories.map(|it| (colour(it).into(), it.name())).collect(),
        notices: analysis::Shown::of_stacks(selected).notices(recording),
    };
    let widths: Vec<_> = costs.iter().map(|cost| cost.period as f64).collect();
    draw(&tree, &widths, &heading, out, |node| {
        let cost = costs[node as usize].period;
        let share = 100.0 * cost as f64 / total as f64;
        let detail = format!("{}, {share:.2}%", about::amount(selection, cost));
        (colour(tree.label(node).category).into(), detail)
    })
}

/// A frame is as wide as its old and new costs together, so that what has vanished shows too.
pub fn write_difference(
    sides: &[Vec<Run>; 2],
    diff: &Diff,
    title: &str,
    out: &mut impl Write,
) -> io::Result<()> {
    let (tree, costs) = diff::tree(sides, diff.policy);
    let test = diff.test.among(tree.nodes().len());
    let changes: Vec<_> = costs.iter().map(|costs| test.change(costs)).collect();
    let [before, after] = [0, 1].map(|side| {
        let mean = costs[0][side].sum().period / sides[side].len() as u64;
        about::amount(&sides[side][0].selection, mean)
    });
    let largest = changes.iter().map(|change| change.delta.abs()).fold(0.0, f64::max);
    let widths: Vec<_> = changes.iter().map(|change| change.old + change.new).collect();
    let heading = Heading {
        title: title.to_owned(),
        subtitle: format!(
            "{before} → {after} {} · width is the old and the new cost together",
            about::measure(&sides[1][0].selection)
        ),
        legend: vec![(heat(1.0), "Grew"), (heat(-1.0), "Shrank"), (UNCHANGED.into(), "Noise")],
        notices: diff.notices.clone(),
    };
    draw(&tree, &widths, &heading, out, |node| {
        let change = changes[node as usize];
        let detail = format!("{:.2}% → {:.2}%, {:+.2}", change.old, change.new, change.delta);
        if change.is_noise() {
            (UNCHANGED.into(), detail + ", within noise")
        } else {
            (heat(change.delta / largest), detail)
        }
    })
}

/// From blue at -1 to red at 1.
fn heat(strength: f64) -> String {
    let pale = (215.0 - 105.0 * strength.abs()) as u8;
    let middle = pale.saturating_add(25);
    if strength > 0.0 {
        format!("#ff{pale:02x}{pale:02x}")
    } else {
        format!("#{pale:02x}{middle:02x}ff")
    }
}

fn colour(category: Category) -> &'static str {
    match category {
        Category::Process => "#d8d6cf",
        Category::User => "#f7cb62",
        Category::Kernel => "#f29a76",
        Category::Bpf => "#6fd3a0",
        Category::Blocked => "#8db8f2",
        Category::Runnable => "#c5a5ef",
        Category::Interpreted => "#c9df7a",
    }
}

/// `describe` gives a node's colour and the figures of its tooltip.
fn draw(
    tree: &Tree,
    widths: &[f64],
    heading: &Heading,
    out: &mut impl Write,
    describe: impl Fn(u32) -> (String, String),
) -> io::Result<()> {
    let (mut boxes, mut next_x) = (Vec::new(), vec![0.0]);
    for (node, depth) in tree.preorder() {
        next_x.truncate(depth as usize + 1);
        let (x, width) = (next_x[depth as usize], widths[node as usize] / widths[0]);
        next_x[depth as usize] += width;
        next_x.push(x);
        if width >= NARROWEST {
            boxes.push((node, depth, x, width));
        }
    }
    let notices: Vec<_> = heading.notices.iter().flat_map(wrapped).collect();
    let top = 60 + ROW * notices.len() as u32;
    let rows = boxes.iter().map(|&(_, depth, ..)| depth + 1).max().unwrap_or(0);
    let (height, inner_width) = (top + rows * ROW + MARGIN, WIDTH - 2 * MARGIN);

    writeln!(
        out,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="12" fill="#1b1b1b">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="26" font-size="16" font-weight="bold">{}</text>
<text x="{MARGIN}" y="46" fill="#646b74">{}</text>"##,
        escape(&heading.title.chars().take(70).collect::<String>()),
        escape(&heading.subtitle),
    )?;
    let mut x = WIDTH - MARGIN;
    for (colour, label) in heading.legend.iter().rev() {
        x -= 26 + 7 * label.len() as u32;
        writeln!(out, r#"<rect x="{x}" y="16" width="10" height="10" fill="{colour}"/>"#)?;
        writeln!(out, r#"<text x="{}" y="25">{label}</text>"#, x + 14)?;
    }
    for ((line, colour), place) in notices.iter().zip(0..) {
        let y = 64 + ROW * place;
        writeln!(out, r#"<text x="{MARGIN}" y="{y}" fill="{colour}">{}</text>"#, escape(line))?;
    }
    writeln!(
        out,
        r#"<svg id="frames" x="{MARGIN}" y="{top}" width="{inner_width}" cursor="pointer">"#
    )?;
    for (node, depth, x, width) in boxes {
        let (name, (colour, detail)) = (escape(&tree.label(node).name), describe(node));
        // Each frame is a picture of its own, which clips its name at any zoom.
        writeln!(
            out,
            r##"<svg x="{:.5}%" y="{}" width="{:.5}%" height="{}"><title>{name} ({detail})</title><rect width="100%" height="100%" fill="{colour}" stroke="#fff" stroke-width=".5"/><text x="4" y="13">{name}</text></svg>"##,
            100.0 * x,
            (rows - 1 - depth) * ROW,
            100.0 * width,
            ROW - 1,
        )?;
    }
    writeln!(
        out,
        "</svg>\n<script><![CDATA[\n{}]]></script>\n</svg>",
        include_str!("../assets/svg.js")
    )
}

/// Its lines, each with its colour.
fn wrapped(notice: &Notice) -> Vec<(String, &'static str)> {
    let mut lines = vec![String::new()];
    for word in about::notice_line(notice).split_inclusive(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() <= LETTERS_IN_A_LINE => line.push_str(word),
            _ => lines.push(word.to_owned()),
        }
    }
    let colour = if notice.warning { "#b32400" } else { "#646b74" };
    lines.into_iter().map(|line| (line, colour)).collect()
}

fn escape(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // XML has no way at all to write these two.
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
