//! Flame graphs as pictures: of one profile, or of the change between two.

use std::io::{self, Write};

use analysis::Selection;
use analysis::diff::{Cost, Costs, Judge, Run};
use analysis::text::printable;
use analysis::{Notice, Profile, Recording};

use crate::function::Kind;
use crate::tree::{Detail, Tree};
use crate::{Options, about};

const WIDTH: u32 = 1200;
const MARGIN: u32 = 12;
const ROW: u32 = 18;
const LETTERS_IN_A_LINE: usize = 160;
/// The share below which a frame is left out. Its cost stays in its caller's width.
const NARROWEST: f64 = 0.0002;
const KIND_COLOURS: [&str; 6] = ["#d8d6cf", "#f7cb62", "#f29a76", "#6fd3a0", "#8db8f2", "#c5a5ef"];
const UNCHANGED: &str = "#e4e2dc";

struct Heading {
    title: String,
    subtitle: String,
    legend: Vec<(String, &'static str)>,
    notices: Vec<Notice>,
}

pub fn write(
    recording: &Recording,
    profile: &Profile,
    selection: &Selection,
    options: Options,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut tree = Tree::new(options, Detail::Containers);
    let ends = tree.add(recording, profile, selection);
    let costs = costs_with_callees(&tree, ends.iter().map(|&(node, row)| (node, Cost::of(row))));
    let total = costs[0].period;
    let is_used = |kind: &Kind| tree.functions.values.iter().any(|function| function.kind == *kind);
    let kinds = Kind::ALL.into_iter().skip(1).filter(is_used);
    let mut facts = about::facts(recording);
    facts.insert(0, about::total(selection, total));
    let heading = Heading {
        title: about::title(recording),
        subtitle: facts.join(" · "),
        legend: kinds.map(|kind| (KIND_COLOURS[kind as usize].into(), kind.label())).collect(),
        notices: analysis::notices(recording),
    };
    let widths: Vec<_> = costs.iter().map(|cost| cost.period as f64).collect();
    draw(&tree, &widths, &heading, out, |node| {
        let cost = costs[node as usize].period;
        let share = 100.0 * cost as f64 / total as f64;
        let detail = format!("{}, {share:.2}%", about::amount(selection, cost));
        (KIND_COLOURS[tree.function(node).kind as usize].into(), detail)
    })
}

/// A frame is as wide as its old and new costs together, so that what has vanished shows too.
pub fn write_difference(
    sides: &[Vec<Run>; 2],
    judge: &Judge,
    title: &str,
    notices: &[Notice],
    out: &mut impl Write,
) -> io::Result<()> {
    let mut tree = Tree::new(Options::default(), Detail::Names);
    let mut ends = Vec::new();
    for (side, runs) in sides.iter().enumerate() {
        for (index, run) in runs.iter().enumerate() {
            let costs = run.costs().into_iter().map(|(_, cost)| cost);
            let nodes = tree.add(&run.recording(), &run.profile, &run.selection).into_iter();
            ends.push((side, index, nodes.map(|(node, _)| node).zip(costs).collect::<Vec<_>>()));
        }
    }
    let mut costs = vec![[Costs::default(), Costs::default()]; tree.nodes().len()];
    for (side, index, ends) in ends {
        for (costs, cost) in costs.iter_mut().zip(costs_with_callees(&tree, ends)) {
            costs[side].add(index, cost);
        }
    }
    let judge = judge.among(tree.nodes().len());
    let changes: Vec<_> = costs.iter().map(|costs| judge.change(costs)).collect();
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
        notices: notices.to_vec(),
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

fn costs_with_callees(tree: &Tree, ends: impl IntoIterator<Item = (u32, Cost)>) -> Vec<Cost> {
    let mut costs = vec![Cost::default(); tree.nodes().len()];
    for (node, cost) in ends {
        costs[node as usize] += cost;
    }
    for (index, node) in tree.nodes().iter().enumerate().skip(1).rev() {
        let cost = costs[index];
        costs[node.parent as usize] += cost;
    }
    costs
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
        let (name, (colour, detail)) = (escape(&tree.function(node).name), describe(node));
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
