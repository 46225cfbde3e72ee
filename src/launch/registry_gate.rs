//! Asks the gate before a registry's credential goes to an address that only the project names.

use futures_util::future::LocalBoxFuture;

use super::BoxGate;
use crate::base::denial::Denial;
use crate::base::net::{Destination, Reach};
use crate::gate::{Always, RemoteUse, Subject, quoted};
use crate::network::{Approval, AskAboutRegistry, Registry};

impl AskAboutRegistry for BoxGate {
    fn may_read(&self, to: &Destination) -> bool {
        self.context.may_read(to)
    }

    fn admit_download<'a>(
        &'a self,
        registry: &'a Registry,
    ) -> LocalBoxFuture<'a, Result<Approval, Denial>> {
        Box::pin(async move {
            self.pass_remote(use_of(registry)).await?;
            let to = &registry.target.to;
            let is_models = self.context.brokered_to.as_ref().is_some_and(|it| it.host == to.host);
            // The answer covers the connection too, unless that has a rule of its own to pass.
            Ok(match self.context.names(to) {
                true => Approval::Given(Reach::Named),
                false if to.is_local() || is_models => Approval::AsConnection,
                false => Approval::Given(Reach::PublicOnly),
            })
        })
    }

    fn refuse_encrypted(&self, registry: &Registry) -> Denial {
        self.refuse(
            Subject::Remote(use_of(registry).into()),
            "built in: private registries",
            "the registry wants a login, and boxgate cannot decrypt the password in Maven's settings",
            "ask the user to write the password as ${env.NAME} in ~/.m2/settings.xml, and to set that variable for boxgate",
        )
    }
}

/// The answer holds for the whole address. With the host alone, a box could then name a part of that
/// host's API as a registry.
fn use_of(registry: &Registry) -> RemoteUse {
    let (label, url) = (&registry.login.label, registry.url.as_str());
    let address = url.strip_prefix("https://").unwrap_or(url).trim_end_matches('/');
    let target = format!("{label} {address}");
    let details = registry.named_by.as_ref().map(|file| {
        let file = quoted(&file.to_string_lossy());
        format!("This address comes from {file}, which a box can write. The credential stays outside the box.")
    });
    RemoteUse {
        action: "secret.use",
        question: format!(
            "Let the box use {} for downloads from {}?",
            quoted(label),
            quoted(address)
        ),
        always: Some(Always { pattern: target.clone(), verb: "using" }),
        target,
        at: registry.target.to.clone(),
        details,
        allowed_by: None,
        writes: false,
    }
}
