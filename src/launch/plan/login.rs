//! The box's home, and what the box gets of its agent's login.

use std::path::{Path, PathBuf};

use crate::base::box_layout::BOX_HOME;
use crate::base::error::Result;
use crate::base::host::files::create_private_directory;
use crate::guest::messages::{GUARDED_FOLDER, Guard};
use crate::launch::agents::AgentSpec;
use crate::launch::agents::accounts::LoginAccess;
use crate::sandbox::{Mount, Plan};

/// These lie outside the box's home, so that the box cannot swap a mount point for a link.
const ACCOUNT_IN_BOX: &str = "/run/boxgate/account";
const THREADS_IN_BOX: &str = "/run/boxgate/threads";

/// Returns the host's directory that becomes the box's home. `shared` is the one that the agent's
/// accounts share in this project.
pub fn add_home(plan: &mut Plan, agent: &AgentSpec, shared: &Path) -> Result<PathBuf> {
    let mut home = shared.to_owned();
    if let LoginAccess::SigningIn { .. } = agent.login_access {
        plan.add(BOX_HOME, Mount::Temporary);
        return Ok(home);
    }
    create_private_directory(&home)?;
    let in_home = |path| Path::new(BOX_HOME).join(path).into();
    if let Some((account, threads)) = &agent.login_home.threads {
        plan.add(THREADS_IN_BOX, Mount::Writable(home.clone()));
        plan.setup.links.push((in_home(threads), THREADS_IN_BOX.into()));
        home.as_mut_os_string().push(format!("@{account}"));
        create_private_directory(&home)?;
    }
    if let Some(file) = &agent.login_home.file {
        let copy = Path::new(ACCOUNT_IN_BOX).join("login").into_os_string();
        plan.add(ACCOUNT_IN_BOX, Mount::Temporary);
        plan.setup.settings_links.push((in_home(file), copy.clone()));
        plan.setup.files.extend(agent.login_access.brokered().map(|it| (copy, it.in_box.clone())));
    }
    plan.add(BOX_HOME, Mount::Writable(home.clone()));
    Ok(home)
}

/// Call this once the agent's directory is set.
pub fn add_own_folder(plan: &mut Plan, agent: &AgentSpec) -> Result<()> {
    let folder = match &agent.login_access {
        LoginAccess::SigningIn { folder: Some(folder) } => folder,
        LoginAccess::Guarded { folder, guard } => {
            let directory = plan.setup.directory.clone();
            plan.setup.guard = Some(Guard { directory, ..guard.clone() });
            // Clients skip the proxy for a gateway on the host's loopback.
            let local = agent.gateway.as_ref().filter(|it| it.host.is_loopback()).map(|it| it.port);
            let port = local.filter(|port| !plan.setup.ports.contains(port));
            plan.setup.ports.extend(port);
            folder
        }
        _ => return Ok(()),
    };
    create_private_directory(folder)?;
    plan.add(GUARDED_FOLDER, Mount::Writable(folder.clone()));
    Ok(())
}
