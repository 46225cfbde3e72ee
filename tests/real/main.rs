//! Real adapters and clients, against mock model servers. `scripts/test-full` installs and runs them.

/// One test for each `name: expression;`.
macro_rules! cases {
    ($($name:ident: $case:expr;)*) => {$(
        #[test]
        #[ignore = "needs the real adapter; run make test-full"]
        fn $name() {
            $case;
        }
    )*};
}

#[path = "../support/mod.rs"]
mod support;

mod forge;
mod gitea;
mod model;
mod packages;
mod schema;
mod signing_in;
mod sshd;
mod tools;

mod agents;
mod any_program;
mod api_clients;
mod claude;
mod dialog_counts;
mod distribution;
mod forks;
mod frameworks;
mod git_crypt;
mod git_remotes;
mod install;
mod jj;
mod logins;
mod mcp;
mod modes;
mod node;
mod own_setup;
mod package_managers;
mod peers;
mod plugins;
mod private_packages;
mod protocol;
mod providers;
mod registry;
mod stops;
mod subscription;
mod threads;
mod toolchains;
mod trust;
mod view;
mod whole_task;
mod wire;
