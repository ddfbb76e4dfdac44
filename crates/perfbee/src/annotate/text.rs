//! Annotations as text: the hottest lines, and then all of them.

use std::io::{self, IsTerminal, Write};

use analysis::Notice;
use analysis::text::printable;

use super::{Section, TextArgs};
use crate::browser::listing::{Layout, Style};

pub fn write(
    out: &mut impl Write,
    args: &TextArgs,
    sections: &[Section],
    notices: &[Notice],
) -> io::Result<()> {
    // A terminal has just shown them.
    if !io::stdout().is_terminal() {
        crate::output::write_warnings(out, notices)?;
    }
    let style = Style {
        counts: args.show_nr_samples,
        full_paths: args.full_paths,
        source: !args.no_source,
        instructions: !args.no_instructions,
        narrow: false,
    };
    for Section { selection, listings, shares } in sections {
        let layout = Layout::new(listings, shares, style);
        for line in layout.intro(&selection.name) {
            writeln!(out, "# {}", printable(&line))?;
        }
        let hottest = layout.hottest_lines();
        if style.source && !hottest.lines.is_empty() {
            writeln!(out)?;
            hottest.write(out, usize::MAX)?;
        }
        writeln!(out)?;
        layout.sheet().write(out, usize::MAX)?;
        writeln!(out)?;
    }
    Ok(())
}
