//! Works out what a box gets of its agent's login.

use std::path::{Path, PathBuf};

use super::Vault;
use super::apis::Apis;
use super::brokered::BrokeredLogin;
use super::document::Token;
use crate::base::box_layout::PROXY_PORT;
use crate::base::config::{Login, Preset};
use crate::base::error::{Error, Result};
use crate::base::host::files::is_plain_relative;
use crate::base::net::Destination;
use crate::guest::messages::Guard;
use crate::launch::agents::AgentSpec;

const NODE_PRELOAD: &str = "/etc/boxgate/guarded-login.cjs";

#[derive(Debug, Clone, Default)]
pub enum LoginAccess {
    /// The box has no login file.
    #[default]
    None,
    /// The login's file has placeholders, and boxgate swaps them.
    Brokered(Box<BrokeredLogin>),
    /// The agent keeps its login in this folder of the host, which its commands cannot reach.
    Guarded { folder: PathBuf, guard: Guard },
    /// The box makes a new login, in a home that is discarded with the box. An agent that keeps its
    /// own login gets this folder of the host for it.
    SigningIn { folder: Option<PathBuf> },
}

/// What an agent's login changes in its box's home, whether or not the login is in use.
#[derive(Debug, Clone, Default)]
pub struct LoginHome {
    /// The file that leads to a folder of the box alone, so that nothing the agent saves there lasts.
    pub file: Option<PathBuf>,
    /// The account's name and the folder of threads, if each account has a home of its own.
    pub threads: Option<(String, PathBuf)>,
}

impl LoginHome {
    pub fn of(vault: &Vault, login: &Login) -> Result<Self> {
        let has_link = !login.is_brokered_as_key() && login.folder_env.is_none();
        Ok(Self {
            file: has_link.then_some(login.file()?.to_owned()),
            threads: login.threads()?.map(|it| (vault.account.name().into(), it.into())),
        })
    }
}

impl LoginAccess {
    pub fn brokered(&self) -> Option<&BrokeredLogin> {
        if let Self::Brokered(login) = self { Some(login) } else { None }
    }
}

impl AgentSpec {
    pub(in crate::launch::agents) fn broker_login(
        &mut self,
        preset: &Preset,
        login: &Login,
        vault: &Vault,
    ) -> Result<()> {
        let (document, apis) = (vault.document(login)?, Apis::of(preset, login)?);
        let tokens = document.tokens();
        let mut entries: Vec<_> = tokens.iter().map(Token::entry).collect();
        entries.dedup();
        for entry in entries.iter().filter(|entry| !apis.knows(entry)) {
            self.carried.left_out.push(format!(
                "boxgate does not know where the login for {entry:?} may go; list its API under [agents.{}.login.apis]",
                vault.account.agent
            ));
        }
        self.secrets.extend(tokens.into_iter().map(|token| token.value));
        self.hosts = apis.hosts(&entries);
        let (vault, login, in_box) =
            (vault.clone(), login.clone(), document.with_placeholders().to_bytes());
        let brokered = BrokeredLogin { vault, login, apis, entries, in_box };
        self.login_access = LoginAccess::Brokered(brokered.into());
        Ok(())
    }

    /// The agent connects to `upstream` itself. Only it gets `variables`.
    pub(in crate::launch::agents) fn guard_login(
        &mut self,
        login: &Login,
        folder: PathBuf,
        upstream: Option<url::Url>,
        variables: Vec<(String, String)>,
    ) -> Result<()> {
        if let Some(url) = &upstream {
            let wrong = |why: String| Error::usage(why).within("upstream");
            let gateway = Destination::from_url(url).map_err(wrong)?;
            self.hosts.push(gateway.to_string().parse().map_err(wrong)?);
            self.gateway = Some(gateway);
        }
        let upstream = upstream.as_ref().map_or("", |url| url.as_str().trim_end_matches('/'));
        let proxy = format!("http://127.0.0.1:{PROXY_PORT}");
        for (path, text) in &login.files {
            if !path.strip_prefix("/etc").is_ok_and(is_plain_relative) {
                return Err(Error::usage(format!("login.files: {path:?} is not below /etc")));
            }
            let text = text.replace("{upstream}", upstream).replace("{proxy}", &proxy);
            self.files.insert(path.clone(), text);
        }
        if self.node_preload.is_none() {
            self.files.insert(
                NODE_PRELOAD.into(),
                include_str!("../../../base/config/guarded-login.cjs").into(),
            );
            self.node_preload = Some(Path::new(NODE_PRELOAD).into());
        }
        self.variables
            .retain(|name, _| !login.agent_variables.iter().flatten().any(|it| it == name));
        let guard = Guard {
            folder_variable: login.folder_env.clone().unwrap_or_default(),
            variables,
            programs: login.programs.clone().unwrap_or_default(),
            ..Guard::default()
        };
        self.login_access = LoginAccess::Guarded { folder, guard };
        Ok(())
    }
}
