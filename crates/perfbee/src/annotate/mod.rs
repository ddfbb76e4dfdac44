//! `perfbee annotate`: the cost of each source line and instruction.

mod json;

mod text;

use std::io::{BufWriter, Write};
use std::process::ExitCode;

use analysis::Selection;
use analysis::function::FramePolicy;
use analysis::listing::{Choice, CodeCosts, Listing};
use analysis::waits::Kind;
use analysis::{Notice, NoticeCode, NoticeSubject, Profile, Recording, Selected};
use anyhow::{Context, Result, anyhow, bail};

use crate::browser::shares::{PercentType, Shares};
use crate::browser::{self, Browser, Place, Snapshot};
use crate::{input, output, values};

const EXAMPLE: &str = "\
Example:
  perfbee annotate
  perfbee annotate --stdio --no-instructions my_xdp_filter
  perfbee annotate --json parse_packet";

/// How many of the hottest functions are tried for one whose code can be shown.
const MOST_TRIED: usize = 1000;

/// Show the cost of each source line and instruction of a BPF program or a function
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
#[command(mut_arg("dsos", |arg| arg.short('d')), mut_arg("vmlinux", |arg| arg.short('k')))]
#[command(mut_arg("view", |arg| arg.help("Which time to show [default: each event, without waits]")))]
pub struct Args {
    /// A BPF program or a function [default: the hottest]
    name: Option<String>,
    /// The same as NAME
    #[arg(short, long, value_name = "NAME", conflicts_with = "name")]
    symbol: Option<String>,
    /// Print text, even on a terminal
    #[arg(long)]
    stdio: bool,
    /// Open the browser, or fail if there is no terminal
    #[arg(long, conflicts_with_all = ["stdio", "json", "text"])]
    tui: bool,
    /// Print one JSON object
    #[arg(long, conflicts_with_all = ["stdio", "show_nr_samples", "no_source", "no_instructions"])]
    json: bool,
    #[command(flatten)]
    text: TextArgs,
    #[command(flatten)]
    view: input::view::Args,
    #[command(flatten)]
    input: input::Args,
}

/// Each of these asks for text, even on a terminal.
#[derive(clap::Args, Default, PartialEq)]
#[group(id = "text")]
struct TextArgs {
    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Print only source lines
    #[arg(long, conflicts_with = "no_source")]
    no_instructions: bool,
    /// Print only instructions, in the order of their addresses
    #[arg(long)]
    no_source: bool,
    /// Accepted as in perf: the hottest lines are always printed first
    #[arg(short = 'l', long)]
    print_line: bool,
    /// Print source files with their folders
    #[arg(short = 'P', long)]
    full_paths: bool,
    /// What shares are of: local is all that is shown, and global the whole recording
    /// [default: local-period]
    #[arg(long, value_name = "TYPE")]
    percent_type: Option<PercentType>,
}

/// What is shown of one event.
struct Section {
    selection: Selection,
    listings: Vec<Listing>,
    shares: Shares,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let wants_text = args.stdio || args.json || args.text != TextArgs::default();
    let browses = browser::is_wanted(args.tui, wants_text, args.input.path())?;
    let (replay, filter) = args.input.open()?;
    let mut profile = Profile::new(filter);
    args.view.prepare(&mut profile);
    let (replay, mut profile) = input::profile(replay, profile)?;
    let recording = &replay.recording();
    let selections = selections(&args.view, recording, &mut profile)?;
    let policy = FramePolicy::default();
    let costs = |selection| {
        CodeCosts::gather(&Selected { recording, profile: &profile, selection, policy })
    };
    let costs: Vec<CodeCosts> = selections.iter().map(costs).collect();
    let choices = match args.name.as_ref().or(args.symbol.as_ref()) {
        Some(name) => find(recording, &costs, values::text::trim(name))?,
        None if selections[0].total.samples == 0 => Choice::of_all_programs(recording),
        None => vec![hottest(recording, &costs)?],
    };
    if browses {
        let snapshot = Snapshot::new(recording, profile, selections, None);
        let mut browser = Browser::of_file("annotate", args.input.path(), snapshot);
        browser.open(Place::source(choices[0].clone()));
        return browser::run(browser, recording);
    }

    let percent_type = args.text.percent_type.unwrap_or_default();
    let (mut sections, mut notices) = (Vec::new(), Vec::new());
    for (selection, costs) in selections.into_iter().zip(&costs) {
        let mut listings: Vec<Listing> = Vec::new();
        for found in choices.iter().flat_map(|it| costs.listings(recording, it)) {
            if listings.iter().all(|known| known.subject != found.subject) {
                listings.push(found);
            }
        }
        let selected = Selected { recording, profile: &profile, selection: &selection, policy };
        notices.extend(Listing::notices(&listings, &selected));
        let shares = Shares::new(percent_type, &listings, selection.total);
        sections.push(Section { selection, listings, shares });
    }
    if sections.iter().flat_map(|it| &it.listings).all(|it| it.functions.is_empty()) {
        let cause = notices.iter().find(|notice| notice.code == NoticeCode::NoCode);
        bail!("{}", cause.map_or("there is no code to show", |notice| &notice.text));
    }
    let subjects = sections.iter().flat_map(|it| &it.listings).map(|it| &it.subject);
    let told = analysis::Shown::of_listings(recording, subjects).notices(recording);
    let told = browser::merge_notices(told, notices.clone());
    let notices = browser::merge_notices(analysis::notices(recording), notices);
    input::tell(&told);
    let mut out = BufWriter::new(output::stdout()?);
    let written = match args.json {
        true => json::write(&mut out, &sections, &notices),
        false => text::write(&mut out, &args.text, &sections, &told),
    };
    written.and_then(|()| out.flush()).context("cannot write the annotation")?;
    Ok(ExitCode::SUCCESS)
}

/// Waits are shown only when a view asks for them.
fn selections(
    view: &input::view::Args,
    recording: &Recording,
    profile: &mut Profile,
) -> Result<Vec<Selection>> {
    let mut selections = if view.is_given() {
        view.apply(recording, profile)?
    } else {
        let mut selections = Selection::for_each_event(recording, profile);
        selections.retain(|selection| !Kind::is_wait(&recording.events()[selection.events[0]]));
        selections
    };
    // That a counted program never ran is a result.
    let has_programs = recording.names.bpf.programs().next().is_some();
    selections.retain(|it| it.total.samples > 0 || (has_programs && it.is_exact(recording)));
    if selections.is_empty() {
        bail!("there are no samples in the chosen time; record for longer, or with a higher -F");
    }
    Ok(selections)
}

fn find(recording: &Recording, costs: &[CodeCosts], name: &str) -> Result<Vec<Choice>> {
    let mut choices = Vec::new();
    for choice in costs.iter().flat_map(|costs| costs.find(recording, name)) {
        if !choices.contains(&choice) {
            choices.push(choice);
        }
    }
    if !choices.is_empty() {
        return Ok(choices);
    }
    let hosts = costs[0].find_inlined(recording, name);
    if !hosts.is_empty() {
        let text =
            format!("{name} was inlined, so its program is shown; its lines say [in {name}]");
        let programs = hosts.iter().map(|it| it.function.owner.to_string()).collect();
        recording.about.add_notice(
            Notice::note(NoticeCode::Inlined, text).about(NoticeSubject::Programs(programs)),
        );
        return Ok(hosts);
    }
    let (subjects, wanted) = (costs[0].subjects(), name.to_lowercase());
    let names = subjects.iter().map(|(subject, _)| subject.name());
    let similar: Vec<_> = names.filter(|it| it.to_lowercase().contains(&wanted)).take(3).collect();
    let advice = match similar.is_empty() {
        true if recording.has_waits() => {
            "`perfbee report --sort symbol` lists what was sampled, and annotate counts waits only \
             with --view wall or off-cpu"
                .to_owned()
        }
        true => "`perfbee report --sort symbol` lists what was sampled".to_owned(),
        false => format!("did you mean {}?", similar.join(" or ")),
    };
    bail!("no BPF program or sampled function is called `{name}`; {advice}")
}

/// The hottest whose code is to be had, which the kernel's seldom is.
fn hottest(recording: &Recording, costs: &[CodeCosts]) -> Result<Choice> {
    let subjects = costs[0].subjects();
    let mut obstacle = None;
    for &(subject, cost) in subjects.iter().take(MOST_TRIED) {
        if cost.own.samples == 0 && subject.dso().is_some() {
            break;
        }
        let listing = costs[0].listing(recording, subject);
        if listing.functions.is_empty() {
            obstacle = obstacle.or(listing.notices.into_iter().next());
            continue;
        }
        if let Some(obstacle) = obstacle {
            let text = format!(
                "showing {} and not the hottest function, since {}",
                subject.name(),
                obstacle.text
            );
            recording.about.add_notice(Notice::note(NoticeCode::HottestHasNoCode, text));
        }
        return Ok(Choice::whole(subject));
    }
    Err(obstacle.map_or_else(
        || anyhow!("no sample passes the filters and is in a function that has a name; `perfbee report` shows them"),
        |obstacle| anyhow!(obstacle.text),
    ))
}
