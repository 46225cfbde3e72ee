//! `boxgate scan`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use crate::base::error::{Error, Result};
use crate::base::{log, text};
use crate::cli::progress::Progress;
use crate::cli::{fails_if, print};
use crate::launch::{current_directory, preview};
use crate::workspace::scan::{MAX_BYTES, Scan};

#[derive(clap::Args)]
pub struct Args {
    /// Only these files and folders, not the whole project and its companions
    paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let app = crate::cli::app()?;
    let (place, cwd) = (app.here()?, current_directory()?);
    let progress = Progress::of("scanning");
    let (context, git) = preview(&app, &place)?;
    let start = |given: &PathBuf| {
        let path = context.view.resolve(&cwd.join(given));
        let refuse = |why| Error::usage(format!("cannot scan {}: {why}", text::path(given)));
        match context.view.tree_of(&path) {
            _ if path.symlink_metadata().is_err() => Err(refuse("there is no such file")),
            None => {
                Err(refuse("it is outside this project").fix("run the scan in its own project"))
            }
            Some(_) => Ok(path),
        }
    };
    let starts: Vec<_> = match args.paths.as_slice() {
        [] => context.view.trees.iter().map(|tree| tree.root().to_owned()).collect(),
        paths => paths.iter().map(start).collect::<Result<_>>()?,
    };
    let scan = Scan::of(&context.view, &git, &starts);
    drop(progress);

    let cwd = cwd.canonicalize().unwrap_or(cwd);
    let relative =
        |path: &Path| path.strip_prefix(&cwd).unwrap_or(path).to_string_lossy().into_owned();
    if args.json {
        print([as_json(&scan, relative)])?;
    } else {
        let shown = |path: &Path| text::one_line(&relative(path));
        let findings = scan.findings.iter();
        print(findings.map(|it| format!("{}:{}: {}", shown(&it.path), it.line, it.kind)))?;
        print_remarks(&scan, shown);
    }
    Ok(fails_if(!scan.findings.is_empty()))
}

fn as_json(scan: &Scan, relative: impl Fn(&Path) -> String) -> serde_json::Value {
    let all = |paths: &[PathBuf]| paths.iter().map(|path| relative(path)).collect::<Vec<_>>();
    let findings = scan.findings.iter();
    let findings =
        findings.map(|it| json!({ "file": relative(&it.path), "line": it.line, "kind": it.kind }));
    let unread =
        scan.unread.iter().map(|(path, why)| json!({ "file": relative(path), "error": why }));
    json!({
        "findings": findings.collect::<Vec<_>>(),
        "hidden_in_history": all(&scan.in_history),
        "scanned": scan.scanned,
        "binary": scan.binary,
        "huge": all(&scan.huge),
        "unread": unread.collect::<Vec<_>>(),
    })
}

fn print_remarks(scan: &Scan, shown: impl Fn(&Path) -> String) {
    let some = |paths: &[PathBuf]| {
        text::some_of(&paths.iter().map(|path| shown(path)).collect::<Vec<_>>(), 20)
    };
    for (path, why) in &scan.unread {
        log::note(format!("cannot read {}: {why}", shown(path)));
    }
    if !scan.in_history.is_empty() {
        log::note(format!(
            "warning: hidden, but in git's history, where the box can read them: {}\n  fix: replace any real secret that they held",
            some(&scan.in_history)
        ));
    }
    if !scan.huge.is_empty() {
        log::note(format!("skipped, being over {} MiB: {}", MAX_BYTES >> 20, some(&scan.huge)));
    }
    let (found, scanned, binary) = (scan.findings.len(), scan.scanned, scan.binary);
    let fix = "\n  fix: move each secret to a hidden file such as .env, or list its file in .boxgateignore";
    let fix = if found > 0 { fix } else { "" };
    log::note(format!("{found} found in {scanned} files; {binary} binary files skipped{fix}"));
}
