//! `perfbee buildid-cache`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use binary::inventory::{self, Item};
use binary::{BuildId, Folder, Outline, Source, cache};
use perfdata::text;

use crate::output;
use crate::values::{self, List, list, quantity};

const EXAMPLE: &str = "\
Examples:
  perfbee buildid-cache --list
  perfbee buildid-cache --add ./app.unstripped
  perfbee buildid-cache --older-than 30d --max-size 2G";
const DAY: Duration = Duration::from_secs(86_400);

/// List, add to and prune the cache of binaries, which perf shares
#[derive(clap::Args)]
#[command(after_help = EXAMPLE, arg_required_else_help = true)]
#[command(group = clap::ArgGroup::new("job").required(true).multiple(true))]
pub struct Args {
    /// Print the build id and the path of each binary
    #[arg(short, long, group = "job")]
    list: bool,
    /// Add these binaries or debug files
    #[arg(short, long, value_name = "FILE,...", value_parser = list::names, group = "job")]
    add: Vec<List<String>>,
    /// Remove what has the build id of these files
    #[arg(short, long, value_name = "FILE,...", value_parser = list::names, group = "job")]
    remove: Vec<List<String>>,
    /// Remove every build that was at these paths
    #[arg(short, long, value_name = "FILE,...", value_parser = list::names, group = "job")]
    purge: Vec<List<String>>,
    /// Remove everything
    #[arg(short = 'P', long, group = "job")]
    purge_all: bool,
    /// Remove what has not been added or recorded for this long, such as 30d or 12h
    #[arg(long, value_name = "TIME", value_parser = age, group = "job")]
    older_than: Option<Duration>,
    /// Remove the oldest until the rest fits, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = size, group = "job")]
    max_size: Option<u64>,
    /// List sizes, ages and what has no build id too, and name what is removed
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
}

fn age(typed: &str) -> Result<Duration, &'static str> {
    let typed = values::text::trim(typed);
    let age = match typed.strip_suffix('d') {
        Some(days) => quantity::duration(days, DAY),
        None => quantity::duration(typed, Duration::ZERO),
    };
    age.filter(|age| !age.is_zero()).ok_or("expected a time with its unit, such as 30d or 12h")
}

fn size(typed: &str) -> Result<u64, &'static str> {
    let bytes = quantity::bytes(typed, 0).filter(|&bytes| bytes > 0);
    bytes.map(|bytes| bytes as u64).ok_or("expected a size with its unit, such as 500M or 2G")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path =
        cache::default_folder().context("there is no cache; set HOME or PERF_BUILDID_DIR")?;
    let cannot = |what: &str| format!("cannot {what} {}", path.display());
    // Every file is checked before anything changes.
    let open_all = |lists: &[List<String>]| lists.iter().flatten().map(|it| open(it)).collect();
    let (added, removed): (Result<Vec<_>>, Result<Vec<_>>) =
        (open_all(&args.add), open_all(&args.remove));
    let (added, removed) = (added?, removed?);
    let root = (path.exists() || !added.is_empty()).then(|| Folder::open(&path)).transpose();
    let root = root.with_context(|| cannot("open"))?;
    for (root, Binary { path, id, file }) in root.iter().cycle().zip(&added) {
        capture::record::add_to_cache(root, path.as_os_str().as_bytes(), id, file)
            .with_context(|| format!("cannot add {}", path.display()))?;
    }

    let items = root.iter().map(inventory::list).next().transpose();
    let mut items = items.with_context(|| cannot("read"))?.unwrap_or_default();
    let doomed = args.choose(&mut items, &removed);
    for (root, item) in root.iter().cycle().zip(&doomed) {
        inventory::remove(root, item).with_context(|| cannot("remove from"))?;
        if args.verbose > 0 {
            output::note(format!("removed {}", names(item).collect::<Vec<_>>().join(", ")));
        }
    }
    if !doomed.is_empty() {
        let [gone, left] =
            [&doomed, &items].map(|items| megabytes(items.iter().map(|it| it.bytes).sum()));
        output::note(format!(
            "removed {} entries ({gone}); {} are left ({left})",
            doomed.len(),
            items.len()
        ));
    }
    if args.list {
        print(&items, args.verbose > 0)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// Takes what is to go out of `items`.
    fn choose(&self, items: &mut Vec<Item>, removed: &[Binary]) -> Vec<Item> {
        let mut doomed = Vec::new();
        let mut take = |wanted: &dyn Fn(&Item) -> bool| {
            let before = doomed.len();
            doomed.extend(items.extract_if(.., |item| wanted(item)));
            doomed.len() > before
        };
        let missing = |path: &Path| output::warn(format!("{} is not in the cache", path.display()));
        for Binary { path, id, .. } in removed {
            if !take(&|item| item.id.as_ref().is_some_and(|own| id.is(own.as_bytes()))) {
                missing(path);
            }
        }
        for typed in self.purge.iter().flatten().map(Path::new) {
            // It may have gone since, or be a name such as `[vdso]`.
            let forms = [typed.canonicalize(), std::path::absolute(typed), Ok(typed.into())];
            let forms: Vec<_> =
                forms.into_iter().flatten().map(|it| Path::new("/").join(it)).collect();
            if !take(&|item| item.paths.iter().any(|it| forms.contains(&Path::new("/").join(it)))) {
                missing(typed);
            }
        }
        take(&|item| self.purge_all || self.older_than.is_some_and(|most| age_of(item) > most));
        if let Some(most) = self.max_size {
            let mut total: u64 = items.iter().map(|item| item.bytes).sum();
            items.sort_by_key(|item| std::cmp::Reverse(item.used));
            while let Some(oldest) = items.pop_if(|_| total > most) {
                total -= oldest.bytes;
                doomed.push(oldest);
            }
        }
        doomed
    }
}

struct Binary {
    path: PathBuf,
    id: BuildId,
    file: File,
}

fn open(typed: &str) -> Result<Binary> {
    let context = || format!("cannot read {typed}");
    let path = Path::new(typed).canonicalize().with_context(context)?;
    ensure!(path.is_file(), "{typed} is not a plain file");
    let file = File::open(&path).with_context(context)?;
    let outline =
        Outline::read(Source::File(&file)).with_context(|| format!("{typed} is no ELF file"))?;
    // As recordings have it.
    let kept =
        |id: BuildId| BuildId::recorded(id.as_bytes().chunks(BuildId::LONGEST_RECORDED).next()?);
    let id = outline.build_id.and_then(kept);
    let id = id.with_context(|| format!("{typed} has no build id; link it with --build-id"))?;
    Ok(Binary { path, id, file })
}

fn age_of(item: &Item) -> Duration {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(Duration::from_secs(item.used.max(0) as u64))
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

/// Where it was, as perf shows that, or else where the cache has it.
fn names(item: &Item) -> impl Iterator<Item = String> {
    let shown = |path: &PathBuf| {
        text::printable(&text::from_bytes(path.as_os_str().as_bytes())).into_owned()
    };
    let rooted = |name: String| if name.starts_with('[') { name } else { format!("/{name}") };
    let inside = item.files.last().filter(|_| item.paths.is_empty()).map(shown);
    item.paths.iter().map(shown).map(rooted).chain(inside)
}

fn print(items: &[Item], is_verbose: bool) -> Result<()> {
    let mut out = BufWriter::new(output::stdout()?);
    for item in items.iter().filter(|item| is_verbose || !item.paths.is_empty()) {
        let id = item.id.as_ref().map_or_else(|| "-".into(), BuildId::hex);
        let (size, days) = (megabytes(item.bytes), age_of(item).div_duration_f64(DAY));
        let lead = if is_verbose { format!("{id:40} {size:>10} {days:6.1} d") } else { id };
        names(item).try_for_each(|name| writeln!(out, "{lead} {name}"))?;
    }
    Ok(out.flush()?)
}
