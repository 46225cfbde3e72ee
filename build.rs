//! Builds the guest as a small static program, which the library embeds.
//!
//! Cargo links every target of a package the same way, so the guest gets a cargo run of its own.
//! It takes this package's lock file, and with it the same crates.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const MANIFEST: &str = "src/guest/program/manifest.toml";

fn main() {
    println!("cargo::rerun-if-changed=src/guest");
    let out = PathBuf::from(variable("OUT_DIR"));
    let is_linux = variable("CARGO_CFG_TARGET_OS") == "linux";
    let main = if is_linux { "src/guest/program/main.rs" } else { "src/guest/program/macos.rs" };
    let main = Path::new(&variable("CARGO_MANIFEST_DIR")).join(main);
    let target = variable("TARGET");

    let manifest =
        fs::read_to_string(MANIFEST).expect("the guest's manifest is part of the package");
    let with_main =
        |main: &Path| format!("{manifest}\n[[bin]]\nname = \"guest\"\npath = {main:?}\n");
    fs::write(out.join("Cargo.toml"), with_main(&main)).expect("OUT_DIR is writable");
    fs::copy("Cargo.lock", out.join("Cargo.lock")).expect("the lock file is part of the package");

    // A type check for another system cannot link, and needs no guest.
    println!("cargo::rerun-if-env-changed=BOXGATE_WITHOUT_GUEST");
    let guest = match env::var_os("BOXGATE_WITHOUT_GUEST") {
        Some(_) => PathBuf::from("/dev/null"),
        None => build(&out, &target, is_linux),
    };
    println!("cargo::rustc-env=BOXGATE_GUEST={}", guest.display());
    let mut digest = DefaultHasher::new();
    digest.write(&fs::read(&guest).expect("the guest has been built"));
    println!("cargo::rustc-env=BOXGATE_GUEST_DIGEST={:016x}", digest.finish());
    list_sources(&out, with_main("src/guest/program/main.rs".as_ref()));
}

fn build(out: &Path, target: &str, is_static: bool) -> PathBuf {
    let status = Command::new(variable("CARGO"))
        .args(["build", "--release", "--target", target, "--manifest-path"])
        .arg(out.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(out.join("target"))
        .env("CARGO_BUILD_BUILD_DIR", out.join("target"))
        .env("CARGO_ENCODED_RUSTFLAGS", if is_static { "-Ctarget-feature=+crt-static" } else { "" })
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo is running this script");
    assert!(
        status.success(),
        "cannot build the guest; it needs the static C library (on Fedora, the package glibc-static)"
    );
    out.join("target").join(target).join("release/guest")
}

/// Embeds the guest's sources too. On a Mac, the container engine builds a Linux guest from them.
fn list_sources(out: &Path, manifest: String) {
    let read = |path: &Path| fs::read_to_string(path).expect("the guest's sources are text");
    // By now cargo has cut this lock file down to the guest's own crates.
    let lock = read(&out.join("Cargo.lock"));
    let mut sources = vec![(PathBuf::from("Cargo.toml"), manifest), ("Cargo.lock".into(), lock)];
    for folder in ["src/guest", "src/guest/program"] {
        let entries = fs::read_dir(folder).expect("the guest is part of the package");
        let paths = entries.flatten().map(|entry| entry.path());
        let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "rs"));
        sources.extend(paths.map(|path| (path.clone(), read(&path))));
    }
    sources.sort();
    fs::write(out.join("guest_sources.rs"), format!("&{sources:?}")).expect("OUT_DIR is writable");
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}
