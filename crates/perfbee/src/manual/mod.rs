//! `perfbee manual`: the man pages and shell completions that the packages ship.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::destination::Destination;

/// Where each shell looks for completions, under `share`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/perfbee"),
    (Shell::Fish, "fish/vendor_completions.d/perfbee.fish"),
    (Shell::Zsh, "zsh/vendor-completions/_perfbee"),
];

/// Write the man pages and shell completions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  perfbee manual ~/.local/share")]
pub struct Args {
    /// The `share` folder to write them under
    share: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut cli = crate::Cli::command().disable_help_subcommand(true);
    cli.build();
    for command in cli.get_subcommands().filter(|it| !it.is_hide_set()).chain([&cli]) {
        let page = clap_mangen::Man::new(command.clone());
        let path = args.share.join("man/man1").join(page.get_filename());
        Destination::with_folders(&path)?.write(|out| page.render(out))?;
    }
    for (shell, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut crate::Cli::command(), "perfbee", &mut script);
        Destination::with_folders(&args.share.join(name))?.write(|out| out.write_all(&script))?;
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::Cli;

    /// The words of each perfbee command in `text`, up to a shell operator or comment.
    fn perfbee_commands(text: &str) -> Vec<Vec<String>> {
        let is_operator = |word: &&str| word.starts_with(['>', '<', '&', '#']) || *word == "2>";
        let text = text.replace("\\\n", " ");
        text.split(['\n', '|', ';'])
            .map(|command| command.trim().trim_start_matches("sudo "))
            .filter(|command| command.starts_with("perfbee "))
            .map(|command| {
                let words = command.split_whitespace().take_while(|word| !is_operator(word));
                words.map(|word| word.trim_matches(['\'', '"']).to_owned()).collect()
            })
            .collect()
    }

    #[test]
    fn every_example_in_the_help_is_accepted() {
        let cli = Cli::command();
        for command in cli.get_subcommands().chain([&cli]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples = perfbee_commands(&help);
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for words in examples {
                if let Err(error) = Cli::try_parse_from(&words) {
                    panic!("{words:?}: {error}");
                }
            }
        }
    }
}
