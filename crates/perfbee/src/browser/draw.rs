//! Puts the browser on the screen.

use analysis::Notice;
use analysis::text::printable;
use ratatui::Frame;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span, Text};

use super::keys::HELP;
use super::place::zoom_title;
use super::screen::Screen;
use super::sheet::{self, Look, Role, width};
use super::state::{Browser, Halt, Page};

const GAP: usize = 2;
const DETAIL_LINES: usize = 2;
const NARROWEST_COLUMN: usize = 4;

pub fn draw(frame: &mut Frame<'_>, browser: &mut Browser) {
    let area = frame.area();
    let (room, height) = (usize::from(area.width), usize::from(area.height));
    let notices = browser.all_notices();
    let mut lines = vec![title(browser, room), navigation(browser, room)];
    let mut bottom = Vec::new();
    if browser.page.is_none() {
        if !browser.focus.zooms.is_empty() {
            let names: Vec<_> = browser.focus.zooms.iter().map(zoom_title).collect();
            let text = format!("Zoomed to {:.2}%: {}", browser.zoomed_percent, names.join(" > "));
            lines.push(sentence(&text, room).yellow());
        }
        let intro = browser.screen.sheet.intro.iter().flat_map(|text| wrap(text, room));
        lines.extend(intro.take(height / 3).map(|text| sentence(&text, room)));
        bottom.extend(detail(&browser.screen, room));
        bottom.extend(notice_line(&notices, room));
    }
    bottom.push(footer(browser, room));

    let free = height.saturating_sub(lines.len() + bottom.len());
    browser.height = free.saturating_sub(1);
    match &mut browser.page {
        Some((page, top)) => {
            let text = page_text(*page, &notices, room);
            *top = (*top).min(text.len().saturating_sub(free));
            lines.extend(text.into_iter().skip(*top));
        }
        None => lines.extend(table(&mut browser.screen, room, browser.height)),
    }
    lines.resize(height.saturating_sub(bottom.len()), Line::default());
    lines.extend(bottom);
    frame.render_widget(Text::from(lines), area);
}

fn title(browser: &Browser, room: usize) -> Line<'static> {
    let selection = &browser.snapshot.selections[browser.focus.selection];
    let samples = match browser.snapshot.is_exact {
        true => format!("{} {}", selection.total.period, selection.name),
        false => format!("{} samples of {}", selection.total.samples, selection.name),
    };
    let state = match (browser.halt, browser.snapshot.seconds) {
        (Some(Halt::Paused), _) => format!("PAUSED  {samples}"),
        (Some(Halt::Held), _) => format!("HELD until this runs again  {samples}"),
        (Some(Halt::Ended), _) => format!("ENDED  {samples}"),
        (None, Some(0.0)) => "starting".to_owned(),
        (None, Some(seconds)) => format!("{samples} in {seconds:.1} s"),
        (None, None) => samples,
    };
    let state = printable(&state);
    let left = fit(&printable(&browser.title), room.saturating_sub(width(&state) + 3), false);
    Line::from(format!(" {left} {state} ")).reversed()
}

/// The tabs, or the way from one of them to this screen.
fn navigation(browser: &Browser, room: usize) -> Line<'static> {
    if browser.behind.is_empty() {
        let tab = |(index, &tab): (usize, &super::Tab)| {
            let text = Span::raw(format!("{} {}", index + 1, tab.title()));
            [
                " ".into(),
                if tab == browser.tab { text.bold().underlined() } else { text.dim() },
                "  ".into(),
            ]
        };
        return browser.tabs.iter().enumerate().flat_map(tab).collect();
    }
    let screens = browser.behind.iter().chain([&browser.screen]);
    let mut titles: Vec<_> = screens.map(|it| printable(&it.place.title()).into_owned()).collect();
    let mut start = "";
    while titles.len() > 1 && width(&titles.join(" > ")) + 6 > room {
        titles.remove(0);
        start = "… > ";
    }
    sentence(&format!("{start}{}", titles.join(" > ")), room).bold()
}

fn table(screen: &mut Screen, room: usize, height: usize) -> Vec<Line<'static>> {
    if screen.sheet.lines.is_empty() {
        return Vec::new();
    }
    screen.scroll(height);
    let columns = &screen.sheet.columns;
    let widths = column_widths(screen, room);
    let row = |cells: &mut dyn Iterator<Item = &str>, numbers: Style, names: Style| {
        let mut spans = vec![Span::raw(" ")];
        for (column, &room) in columns.iter().zip(&widths) {
            let text = fit(cells.next().unwrap_or_default(), room, column.role == Role::Number);
            let style = match column.role {
                Role::Number => numbers,
                Role::Name => names,
                Role::Text => Style::new(),
            };
            spans.extend([Span::styled(text, style), Span::raw(" ".repeat(GAP))]);
        }
        Line::from(spans)
    };
    let plain = Style::new();
    let mut lines =
        vec![row(&mut columns.iter().map(|column| column.heading), plain, plain).bold()];
    for (position, &index) in screen.visible.iter().enumerate().skip(screen.top).take(height) {
        let line = &screen.sheet.lines[index];
        let cells = &mut line.cells.iter().map(String::as_str);
        if position == screen.cursor {
            let mut selected = row(cells, plain, plain).reversed();
            // Colours may be off, and a copy of the screen has none.
            selected.spans[0] = ">".into();
            lines.push(selected);
        } else {
            lines.push(row(cells, heat_style(line), look_style(line.look)));
        }
    }
    lines
}

/// Takes what is missing from the widest text, and gives what is left to the last column.
fn column_widths(screen: &Screen, room: usize) -> Vec<usize> {
    let (mut widths, columns) = (screen.widths.clone(), &screen.sheet.columns);
    let room = room.saturating_sub(1 + GAP * widths.len().saturating_sub(1));
    widths.iter_mut().for_each(|width| *width = room.min(*width));
    while widths.iter().sum::<usize>() > room {
        let can_shrink =
            |&at: &usize| columns[at].role != Role::Number && widths[at] > NARROWEST_COLUMN;
        let bulk = |&at: &usize| widths[at] * if columns[at].role == Role::Name { 2 } else { 5 };
        let Some(widest) = (0..widths.len()).filter(can_shrink).max_by_key(bulk) else { break };
        widths[widest] -= 1;
    }
    let spare = room.saturating_sub(widths.iter().sum());
    widths.last_mut().into_iter().for_each(|last| *last += spare);
    widths
}

fn heat_style(line: &sheet::Line) -> Style {
    match line.heat {
        _ if line.look == Look::Heading => Style::new().bold(),
        5.0.. => Style::new().fg(Color::Red).bold(),
        0.5.. => Style::new().fg(Color::Green),
        _ => Style::new(),
    }
}

fn look_style(look: Look) -> Style {
    match look {
        Look::Plain => Style::new(),
        Look::Kernel => Style::new().fg(Color::Cyan),
        Look::Bpf => Style::new().fg(Color::Magenta),
        Look::Heading => Style::new().bold(),
        Look::Faint => Style::new().dim(),
    }
}

/// All that is known of the selected line, under a rule with its position.
fn detail(screen: &Screen, room: usize) -> Vec<Line<'static>> {
    let Some(selected) = screen.selected() else { return Vec::new() };
    let position = format!(" {}/{} ─", screen.cursor + 1, screen.visible.len());
    let mut texts = wrap(&selected.detail, room);
    if texts.len() > DETAIL_LINES {
        texts[DETAIL_LINES - 1] = texts[DETAIL_LINES - 1..].join(" ");
    }
    texts.resize(DETAIL_LINES, String::new());
    let rule = Line::from(format!("{position:─>room$}")).dim();
    std::iter::once(rule).chain(texts.iter().map(|text| sentence(text, room))).collect()
}

fn notice_line(notices: &[Notice], room: usize) -> Option<Line<'static>> {
    let first = notices.first()?;
    let more = match notices.len() {
        1 => " (w: read) ".to_owned(),
        count => format!(" (w: all {count}) "),
    };
    let text = sentence(&labelled(first), room.saturating_sub(more.len()));
    Some(Line::from([text.spans, vec![more.into()]].concat()).style(notice_style(first)))
}

fn labelled(notice: &Notice) -> String {
    format!("{}: {}", if notice.warning { "Warning" } else { "Note" }, notice.text)
}

fn notice_style(notice: &Notice) -> Style {
    if notice.warning { Style::new().fg(Color::Yellow).bold() } else { Style::new().dim() }
}

fn footer(browser: &Browser, room: usize) -> Line<'static> {
    let screen = &browser.screen;
    if browser.page.is_none() && (browser.is_typing || !screen.query.is_empty()) {
        let (caret, keys) = match (browser.is_typing, screen.sheet.is_listing) {
            (true, _) => ("_", "Enter keep  Esc cancel"),
            (false, true) => ("", "n next  N previous  Esc clear"),
            (false, false) => ("", "Enter open  z zoom  Esc clear"),
        };
        let text = format!("/{}{caret}  {} found  {keys}", screen.query, screen.match_count());
        return sentence(&text, room).reversed();
    }
    let hint =
        |(key, what): (&'static str, _)| [" ".into(), key.bold(), format!(" {what} ").into()];
    let mut line: Line<'_> = browser.hints().into_iter().flat_map(hint).collect();
    line.push_span(" ".repeat(room));
    line.reversed()
}

fn page_text(page: Page, notices: &[Notice], room: usize) -> Vec<Line<'static>> {
    let mut lines = vec![Line::default()];
    match page {
        Page::Help => {
            lines.extend(HELP.iter().map(|(keys, what)| {
                Line::from(vec![format!(" {keys:<13}").bold(), (*what).into()])
            }))
        }
        Page::Notices if notices.is_empty() => lines.push(sentence("No warnings or notes.", room)),
        Page::Notices => {
            for notice in notices {
                let style = if notice.warning { notice_style(notice) } else { Style::new() };
                let texts = wrap(&labelled(notice), room);
                lines.extend(texts.iter().map(|text| sentence(text, room).style(style)));
                lines.push(Line::default());
            }
        }
    }
    lines
}

/// One whole line of the screen, whatever the text holds.
fn sentence(text: &str, room: usize) -> Line<'static> {
    Line::from(format!(" {}", fit(&printable(text), room.saturating_sub(1), false)))
}

/// Pads or cuts text to exactly `room` cells. A number at the cut goes whole, since its first
/// digits would read as another number.
fn fit(text: &str, room: usize, to_the_right: bool) -> String {
    let mut text = text.to_owned();
    if width(&text) > room {
        text = text.chars().take(room).collect();
        while width(&text) >= room && text.pop().is_some() {}
        text.truncate(text.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.').len());
        text.extend((room > 0).then_some('…'));
    }
    let padding = " ".repeat(room - width(&text).min(room));
    if to_the_right { padding + &text } else { text + &padding }
}

/// Breaks text at its spaces, and inside a word only if that is longer than a line.
fn wrap(text: &str, room: usize) -> Vec<String> {
    let room = room.saturating_sub(2).max(1);
    let mut lines = vec![String::new()];
    for word in printable(text).split_inclusive(' ') {
        let characters: Vec<char> = word.chars().collect();
        for piece in characters.chunks(room).map(String::from_iter) {
            match lines.last_mut() {
                Some(line) if width(line) + width(piece.trim_end()) <= room => *line += &piece,
                _ => lines.push(piece),
            }
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_takes_exactly_its_room() {
        assert_eq!([fit("abcdef", 4, false), fit("7", 3, true)], ["abc…", "  7"]);
        assert_eq!([fit("名前です", 6, false), fit("abc", 0, false)], ["名前… ", ""]);
    }

    #[test]
    fn a_number_is_shown_whole_or_not_at_all() {
        let cut = |room| fit("agent[12345] (holder)", room, false);
        assert_eq!([10, 12, 13].map(cut), ["agent[…   ", "agent[…     ", "agent[12345]…"]);
        assert_eq!(fit("took 12.50 ms", 9, false), "took …   ");
    }

    #[test]
    fn wrapping_loses_nothing() {
        assert_eq!(wrap("one two three abcdefghijk", 9), ["one two", "three", "abcdefg", "hijk"]);
    }
}
