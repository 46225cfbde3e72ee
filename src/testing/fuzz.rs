//! What the targets in `fuzz/` call. Each takes any bytes, and panics where a property fails.
//!
//! The properties are in `oracles`, which the seeded unit tests use too.

use std::time::Duration;

pub use crate::testing::oracles::compose::check as compose;
pub use crate::testing::oracles::dns::check as dns;
pub use crate::testing::oracles::git::check as git;
pub use crate::testing::oracles::ignore::check as ignore;
pub use crate::testing::oracles::images::check as images;
pub use crate::testing::oracles::link::check as link;
pub use crate::testing::oracles::logins::check as logins;
pub use crate::testing::oracles::placeholders::check as placeholders;
pub use crate::testing::oracles::proxy::check as proxy;
pub use crate::testing::oracles::registries::check as registries;
pub use crate::testing::oracles::relay::check as relay;
pub use crate::testing::oracles::shell::check as shell;
pub use crate::testing::oracles::stand_ins::check as stand_ins;
pub use crate::testing::oracles::wire::check as wire;

/// Splits an input at 0xff, a byte that UTF-8 text never holds.
pub(crate) fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|byte| *byte == 0xff)
}

/// Runs an async test. The time limit is only there to turn a hang into a failure.
pub(crate) fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        tokio::time::timeout(Duration::from_secs(120), test).await.expect("the test hung");
    });
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    macro_rules! targets {
        ($($name:ident),*) => {
            $(#[test]
            fn $name() {
                holds_on_its_seeds(stringify!($name), super::$name);
            })*
        };
    }
    targets!(
        compose,
        dns,
        git,
        ignore,
        images,
        link,
        logins,
        placeholders,
        proxy,
        registries,
        relay,
        shell,
        stand_ins,
        wire
    );

    /// Checks each seed whole, cut short, and with a byte missing.
    fn holds_on_its_seeds(name: &str, check: fn(&[u8])) {
        let fuzz = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz");
        let target = fs::read_to_string(fuzz.join(format!("fuzz_targets/{name}.rs"))).unwrap();
        assert!(target.contains(&format!("boxgate::fuzz::{name}(")));
        for seed in fs::read_dir(fuzz.join("seeds").join(name)).unwrap() {
            let seed = fs::read(seed.unwrap().path()).unwrap();
            check(&seed);
            for at in (0..seed.len()).step_by(seed.len().div_ceil(16)) {
                check(&seed[..at]);
                check(&[&seed[..at], &seed[at + 1..]].concat());
            }
        }
    }
}
