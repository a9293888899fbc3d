//! What the command line has besides its commands: a variable and a setting for each flag of `serve`, and completions.
//!
//! All are derived from clap's definitions, so a new flag needs nothing here.

mod config;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, Command, Parser, value_parser};
use clap_complete::Shell;

const SERVE: &str = "serve";
const CONFIG: &str = "config";
/// As a variable or a setting, it would act at every start.
const ONLY_A_FLAG: &str = "reset-password";

fn command<P: Parser>() -> Command {
    let config = Arg::new(CONFIG)
        .long(CONFIG)
        .value_name("FILE")
        .help_heading(None)
        .display_order(0)
        .value_parser(value_parser!(PathBuf))
        .help("A YAML file of flags, such as `data: /srv/sluicer`. Flags and variables win over it");
    P::command().mut_subcommand(SERVE, |serve| serve.arg(config).mut_args(with_variable))
}

fn with_variable(flag: Arg) -> Arg {
    match (flag.get_env(), flag.get_long()) {
        (None, Some(long)) if long != ONLY_A_FLAG => {
            let name = format!("SLUICER_{}", long.to_uppercase().replace('-', "_"));
            flag.env(name)
        }
        _ => flag,
    }
}

/// Reads this process's arguments. Like clap, it exits on a mistake or after the help.
pub fn parse<P: Parser>() -> P {
    try_parse(std::env::args_os().collect()).unwrap_or_else(|error| error.exit())
}

fn try_parse<P: Parser>(mut arguments: Vec<OsString>) -> Result<P, clap::Error> {
    let mut command = command::<P>();
    // The file may have what the flags lack, so this pass only finds it.
    let given = command.clone().ignore_errors(true).try_get_matches_from(&arguments)?;
    let serve = given.subcommand_matches(SERVE).zip(command.find_subcommand(SERVE));
    if let Some((path, (given, serve))) = serve.and_then(|(given, _)| given.get_one::<PathBuf>(CONFIG)).zip(serve) {
        let refuse = |error| clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{error:#}\n"));
        for (flag, words) in config::read(path, serve).map_err(refuse)? {
            if given.value_source(flag.get_id().as_str()).is_none_or(|source| source == ValueSource::DefaultValue) {
                arguments.extend(words.into_iter().map(OsString::from));
            }
        }
    }
    P::from_arg_matches(&command.try_get_matches_from_mut(arguments)?).map_err(|error| error.format(&mut command))
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sluicer completions bash > ~/.local/share/bash-completion/completions/sluicer
  sluicer completions zsh > ~/.zfunc/_sluicer
  sluicer completions fish > ~/.config/fish/completions/sluicer.fish")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn print<P: Parser>(self) -> Result<()> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command::<P>(), "sluicer", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Parser, Debug, PartialEq)]
    enum Cli {
        Serve {
            #[arg(long, default_value = "usual")]
            test_name: String,
            #[arg(long, value_parser = value_parser!(u8).range(..10))]
            test_size: Option<u8>,
            #[arg(long, value_delimiter = ',')]
            test_role: Vec<String>,
            #[arg(long, requires = "test_size")]
            test_switch: bool,
        },
    }

    fn serve(yaml: &str, flags: &[&str]) -> Result<(String, Option<u8>, Vec<String>, bool), String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, yaml).unwrap();
        let words = [&["sluicer", "serve", "--config", file.path().to_str().unwrap()], flags].concat();
        let Cli::Serve { test_name, test_size, test_role, test_switch } =
            try_parse(words.into_iter().map(OsString::from).collect()).map_err(|error| error.to_string())?;
        Ok((test_name, test_size, test_role, test_switch))
    }

    #[test]
    fn a_file_gives_what_the_flags_leave_out() {
        let yaml = "test-name: 007\ntest_size: 3\ntest-role: [a, b]\ntest-switch: true\n";
        assert_eq!(serve(yaml, &[]), Ok(("007".into(), Some(3), vec!["a".into(), "b".into()], true)));
        let flags = ["--test-name", "usual", "--test-role", "c"];
        assert_eq!(serve(yaml, &flags), Ok(("usual".into(), Some(3), vec!["c".into()], true)));
        assert_eq!(
            serve("test-size: 3\ntest-role: a", &["--test-switch"]),
            Ok(("usual".into(), Some(3), vec!["a".into()], true))
        );
        for empty in ["", "# nothing\n", "test-name:\ntest-role:\ntest-switch: false"] {
            assert_eq!(serve(empty, &[]), Ok(("usual".into(), None, vec![], false)), "{empty}");
        }
    }

    #[test]
    fn a_mistake_in_the_file_is_named() {
        for (yaml, expected) in [
            ("test-size: 1\ntest-nam: x", "[test-nam] is not a setting; did you mean [test-name]?"),
            ("config: other.yaml", "[config] is not a setting"),
            ("test-size: 10", "10 is not in 0..10"),
            ("test-size: 1\ntest_size: 2", "[test-size] is set twice"),
            ("test-name: [a, b]", "line 1"),
            ("test-switch: maybe", "line 1"),
        ] {
            let error = serve(yaml, &[]).unwrap_err();
            assert!(error.contains(expected), "{yaml}: {error}");
        }
    }
}
