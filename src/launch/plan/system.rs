//! The host's system directories, the box's user, and the way to the proxy.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;

use crate::base::box_layout::{BOX_HOME, BRIDGE_PORT, MCP_PORT, PROXY_PORT};
use crate::base::config::Settings;
use crate::base::host::files::read_own;
use crate::base::host::{BoxWritableDirs, ResolvedPath};
use crate::base::net::split_port;
use crate::guest::messages::RESOLVER;
use crate::launch::plan::etc;
use crate::sandbox::{Mount, Plan};

const ROOTS: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store"];
/// Folders below `/usr` that can hold settings or other projects, and so appear empty in the box.
const PRIVATE_IN_USR: [&str; 4] = ["/usr/etc", "/usr/local/etc", "/usr/src", "/usr/local/src"];

/// The address of every service's name in a box. It is not 127.0.0.1, because something else may
/// listen on the same port of `localhost`.
const SERVICES_ADDRESS: std::net::Ipv4Addr = std::net::Ipv4Addr::new(127, 0, 0, 2);

/// Variables that programs of all kinds obey, so that results would differ without them.
const PASSED: &str = "
    LANG LANGUAGE LC_ALL LC_CTYPE LC_COLLATE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME LC_PAPER LC_NAME
    LC_ADDRESS LC_TELEPHONE LC_MEASUREMENT LC_IDENTIFICATION TZ
    TERM COLORTERM NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE CI SOURCE_DATE_EPOCH";

pub fn add_directories(plan: &mut Plan, home: &Path) {
    for root in ROOTS.map(Path::new) {
        match fs::read_link(root) {
            Ok(target) => plan.add(root, Mount::Link(target)),
            Err(_) if root.is_dir() => plan.show(root),
            Err(_) => {}
        }
    }
    let has_content = |path: &&Path| {
        !path.is_symlink() && fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some())
    };
    let home = Some(home).filter(|home| plan.shows(home));
    for private in PRIVATE_IN_USR.map(Path::new).into_iter().chain(home).filter(has_content) {
        plan.add(private, Mount::Temporary);
    }
    plan.add("/tmp", Mount::Temporary);
    etc::add(plan);
}

/// Call this once the project is in the plan. `/var/tmp` is a link to `/tmp`, unless something is
/// mounted below it, which the link would give another path than it has on the host.
pub fn add_var_tmp(plan: &mut Plan) {
    let is_used = plan.mounts().any(|(target, _)| target.starts_with("/var/tmp"));
    plan.add("/var/tmp", if is_used { Mount::Temporary } else { Mount::Link("/tmp".into()) });
}

/// Root appears as an ordinary user. Tools refuse to run as root, and without capabilities root
/// could not make the user namespaces that some agents want for sandboxes of their own.
pub fn add_user(plan: &mut Plan) {
    let ordinary = |id| if id == 0 { 1000 } else { id };
    let on_host = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    // A container engine cannot map root to another id, but the user is still named `boxgate`.
    let (user, group) =
        plan.image.as_ref().map_or((ordinary(on_host.0), ordinary(on_host.1)), |image| image.user);
    plan.user = (user, group);
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let passwd = format!(
        "boxgate:x:{user}:{group}::{BOX_HOME}:{shell}\nroot:x:0:0::/root:{shell}\nnobody:x:65534:65534::/:/bin/false\n"
    );
    for (path, text) in [
        ("/etc/passwd", passwd),
        ("/etc/group", format!("boxgate:x:{group}:\nroot:x:0:\nnogroup:x:65534:\n")),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
    ] {
        plan.add(path, Mount::File(text.into_bytes()));
    }
    plan.set("HOME", BOX_HOME);
    plan.set("USER", "boxgate");
    plan.set("LOGNAME", "boxgate");
    plan.set("SHELL", shell);
    plan.set("BOXGATE", "1");
    pass_variables(plan, PASSED.split_whitespace());
}

/// Gives the box those of these variables that are set on the host.
pub fn pass_variables(plan: &mut Plan, names: impl IntoIterator<Item: AsRef<str>>) {
    for name in names {
        if let Some(value) = std::env::var_os(name.as_ref()) {
            plan.set(name.as_ref(), value);
        }
    }
}

/// Reads one of the user's config files, unless a link that a box could have made leads to it.
pub fn read_user_config(file: &Path, box_writable: &BoxWritableDirs) -> Option<String> {
    let resolved =
        ResolvedPath::of(file).filter(|resolved| box_writable.link_escape(resolved).is_none())?;
    read_own(&resolved.end).ok()?
}

/// A folder that is missing or unreadable counts as empty.
pub fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

pub fn add_proxy(plan: &mut Plan) {
    let proxy = format!("http://127.0.0.1:{PROXY_PORT}");
    for (name, value) in [
        ("HTTP_PROXY", proxy.as_str()),
        ("HTTPS_PROXY", &proxy),
        ("NO_PROXY", "localhost,127.0.0.1,::1"),
    ] {
        plan.set(name, value);
        plan.set(&name.to_lowercase(), value);
    }
    // One run of `gh` in a hundred reports to a host of its own, which would raise a dialog out of nowhere.
    plan.set("GH_TELEMETRY", "false");
    plan.setup.proxy_port = Some(PROXY_PORT);
    plan.setup.ports.extend([PROXY_PORT, MCP_PORT, BRIDGE_PORT]);
}

/// Call this once the user's variables are set, so that their `NODE_OPTIONS` adds to the preload.
pub fn preload_in_node(plan: &mut Plan, for_agent: Option<&Path>) {
    let Some(file) = for_agent else { return };
    let mut options = OsString::from_iter([OsStr::new("--require="), file.as_os_str()]);
    if let Some(users) = plan.variables.get(OsStr::new("NODE_OPTIONS")) {
        options.extend([OsStr::new(" "), users]);
    }
    plan.set("NODE_OPTIONS", options);
}

/// Has the guest resolve names, and lets a box reach each service by its name and port, as in `db:5432`.
/// Call this after `add_proxy`, whose exceptions it extends.
pub fn add_host_names(plan: &mut Plan, settings: &Settings) {
    plan.add("/etc/resolv.conf", Mount::File(format!("nameserver {}\n", RESOLVER.ip()).into()));
    let hosts = settings.allowed_hosts.iter().map(|it| it.rule.to_string());
    let names = hosts.filter_map(|it| Some(split_port(&it).ok()?.0.to_owned()));
    plan.setup.short_names = names.filter(|name| !name.contains('.')).collect();
    let mut hosts = "127.0.0.1 localhost boxgate\n::1 localhost\n".to_owned();
    if let Some(compose) = &settings.compose {
        let names: Vec<_> = compose.services.iter().map(|service| service.name.as_str()).collect();
        hosts += &format!("{SERVICES_ADDRESS} {}\n", names.join(" "));
        for name in ["NO_PROXY", "no_proxy"] {
            plan.variables.entry(name.into()).or_default().push(format!(",{}", names.join(",")));
        }
        for (_, port) in compose.ports() {
            plan.setup.stand_in_ports.push(((SERVICES_ADDRESS, port.inside).into(), port.outside));
        }
    }
    plan.add("/etc/hosts", Mount::File(hosts.into_bytes()));
}
