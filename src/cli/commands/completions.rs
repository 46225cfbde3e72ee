//! `boxgate completions`.

use std::process::ExitCode;

use clap::CommandFactory;

use crate::base::error::Result;
use crate::cli::print;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::cli::Cli::command(), "boxgate", &mut script);
    print([String::from_utf8_lossy(&script).trim_end()])
}
