//! Swaps the placeholders in a request for their real values, behind the gate's `secret.use`.

use futures_util::future::LocalBoxFuture;
use hyper::Request;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;

use super::BoxSecrets;
use super::usable::{Usable, Value};
use crate::base::denial::Denial;
use crate::base::host::Programs;
use crate::base::net::{Destination, Reach, Route};
use crate::base::text;
use crate::gate::{Always, RemoteUse, Subject, quoted};
use crate::network::http::{self, Body};
use crate::network::{
    self, Answer, Approval, Credential, Endpoint, Places, Scheme, Server, Swap, overrides,
};
use crate::secrets::known::is_common;

impl Credential for BoxSecrets {
    fn is_for(&self, to: &Destination) -> bool {
        self.box_gate.context.may_read(to)
            && self.current().usable.iter().flat_map(|it| &it.rule.hosts).any(|it| it.is_for(to))
    }

    fn covers(&self, target: &Endpoint, request: &Parts) -> bool {
        !self.used_in(target, request).is_empty()
    }

    fn send<'a>(
        &'a self,
        server: &'a Server,
        request: Request<Body>,
    ) -> LocalBoxFuture<'a, Answer> {
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            http::clean(&mut head.headers);
            // A connection may outlast a change of the key.
            self.refresh().await;
            let (to, used) = (&server.target.to, self.used_in(&server.target, &head));
            for secret in &used {
                self.check_request(secret, &used, to, &head)?;
            }
            for secret in &used {
                self.box_gate.pass_remote(use_of(secret, to)).await?;
            }
            let approval = self.approval(&used, to, &head);
            let mut swaps = Vec::new();
            for it in used {
                let secret = self.value_of(&it, to).await?;
                let (places, is_common) = (it.rule.places, is_common(&secret));
                swaps.push(Swap { placeholder: it.placeholder, secret, places, is_common });
            }
            let secrets = network::swap(&mut head, &swaps)?;
            server.send(Request::from_parts(head, body), approval, &secrets).await
        })
    }
}

impl BoxSecrets {
    fn used_in(&self, target: &Endpoint, request: &Parts) -> Vec<Usable> {
        let is_encrypted = target.scheme == Scheme::Https;
        let mut used = Vec::<Usable>::new();
        for it in &self.current().usable {
            if it.rule.hosts.iter().any(|host| host.matches(&target.to, is_encrypted))
                && it.rule.places.have(request, &it.placeholder)
                && !used.iter().any(|earlier| earlier.is_same(it))
            {
                used.push(it.clone());
            }
        }
        used
    }

    fn check_request(
        &self,
        secret: &Usable,
        used: &[Usable],
        to: &Destination,
        request: &Parts,
    ) -> Result<(), Denial> {
        let (method, path) = (&request.method, request.uri.path());
        let decoded =
            percent_decode_str(&request.uri.to_string()).decode_utf8_lossy().to_lowercase();
        let is_routed = |routes: &Vec<Route>| {
            routes.iter().any(|it| it.allows(method, path))
                && !overrides::changes_route(&request.headers, request.uri.query())
        };
        let (rule, hint) = if decoded.contains("git-receive-pack") {
            ("built in: a push asks".into(), "push with git, to a URL that has no token in it")
        } else if !secret.rule.routes.as_ref().is_none_or(is_routed) {
            (
                format!("secrets.{}.routes", secret.name),
                "do without it, or ask the user to add the route",
            )
        } else if used.iter().filter(|it| it.placeholder == secret.placeholder).count() > 1 {
            (
                "built in: two short secrets have this placeholder".into(),
                "ask the user to keep one of them in a file that git ignores",
            )
        } else if secret.rule.places == Places::CredentialsOnly
            && !network::keys_in_headers(request).all(|key| is_one_of(used, &key))
        {
            (
                "built in: the request signs in with another key, whose owner could read this one"
                    .into(),
                "send one key, or ask the user to name this host under [secrets]",
            )
        } else {
            return Ok(());
        };
        let request = text::shortened(&format!("{method} {path}"), 200);
        let reason = format!("the secret may not be sent with {}", quoted(&request));
        Err(self.box_gate.refuse(Subject::Remote(use_of(secret, to).into()), &rule, &reason, hint))
    }

    /// The answer about the secret covers the connection too, unless the connection has a rule of its
    /// own to pass.
    fn approval(&self, used: &[Usable], to: &Destination, request: &Parts) -> Approval {
        let context = &self.box_gate.context;
        let is_set = |secret: &Usable| {
            let mut named = secret.rule.hosts.iter().filter(|it| it.host().names_one_host());
            context.settings.secrets.contains_key(&secret.name) && named.any(|it| it.is_for(to))
        };
        let is_named = context.names(to) || used.iter().any(is_set);
        // At the model's host, a key that is not the user's would put the project in a stranger's account.
        let in_query = overrides::parameters(request.uri.query());
        let in_query = in_query.filter(|it| overrides::is_key_parameter(it)).map(str::to_owned);
        let keys: Vec<_> = network::keys_in_headers(request).chain(in_query).collect();
        let has_foreign_key = context.brokered_to.as_ref().is_some_and(|it| it.host == to.host)
            && (keys.is_empty() || !keys.iter().all(|key| is_one_of(used, key)));
        match is_named {
            _ if used.is_empty() || has_foreign_key => Approval::AsConnection,
            true => Approval::Given(Reach::Named),
            false if to.is_local() => Approval::AsConnection,
            false => Approval::Given(Reach::PublicOnly),
        }
    }

    async fn value_of(&self, secret: &Usable, to: &Destination) -> Result<String, Denial> {
        let helper = match &secret.value {
            Value::Fixed(value) => return Ok(value.clone()),
            Value::Printed(helper) => helper,
        };
        let context = &self.box_gate.context;
        let programs = Programs::new(context.box_writable.clone());
        helper.printed((&programs, &context.directories.home)).await.map_err(|error| {
            let (subject, hint) =
                (Subject::Remote(use_of(secret, to).into()), error.fix.unwrap_or_default());
            self.box_gate.refuse(subject, "the secret's command", &error.what, &hint)
        })
    }
}

fn is_one_of(used: &[Usable], key: &str) -> bool {
    used.iter().any(|it| key.contains(&it.placeholder))
}

fn use_of(secret: &Usable, to: &Destination) -> RemoteUse {
    let host = Subject::Connect(to.clone()).always_pattern().unwrap_or_else(|| to.to_string());
    let file = secret.file.as_deref().map(|file| file.to_string_lossy());
    let of_file = file.as_ref().map(|file| format!(" of {}", quoted(file))).unwrap_or_default();
    let words = [Some(&*secret.name), Some(&*host), file.as_deref()];
    let target = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
    RemoteUse {
        action: "secret.use",
        question: format!(
            "Let the box use {}{of_file} with {}?",
            quoted(&secret.name),
            quoted(&host)
        ),
        always: Some(Always { pattern: target.clone(), verb: "using" }),
        target,
        at: to.clone(),
        details: None,
        allowed_by: secret.rule.allowed_by.clone(),
        writes: false,
    }
}
