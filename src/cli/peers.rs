//! The flags that give an agent peers, and the look-up of a role where an agent is expected.

use std::rc::Rc;

use crate::base::config::{Overrides, Role};
use crate::base::error::Result;
use crate::headless::peers::Peers;
use crate::launch::App;
use crate::launch::agents::AgentChoice;

#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Args {
    /// Let the agent consult this one and delegate to it; give it once for each peer
    #[arg(long, value_name = "AGENT")]
    peer: Vec<String>,
    /// Tell the agent to consult all its peers before it decides
    #[arg(long)]
    council: bool,
}

impl Args {
    /// `lead` is taken as a role only if it does not work as an agent.
    pub fn app_for(self, flags: Overrides, lead: AgentChoice) -> Result<Rc<App>> {
        let (app, role) = match super::app_for(flags, lead.clone()) {
            Ok(app) => (app, Role::default()),
            Err(error) => {
                let role = role_named(&lead).ok_or(error)?;
                (super::app_for(flags, AgentChoice::named(&role.lead)?)?, role)
            }
        };
        Peers::join(&app, role.with(self.peer, self.council))?;
        Ok(app)
    }
}

fn role_named(name: &AgentChoice) -> Option<Role> {
    let AgentChoice::Named(name) = name else { return None };
    super::app().ok()?.settings_here().ok()?.roles.remove(&name.to_string())
}
