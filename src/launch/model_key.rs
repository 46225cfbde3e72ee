//! Gets the key broker what it adds to a model request.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use super::BoxGate;
use super::agents::secret::{Header, Secret, header};
use super::agents::{Brokered, key_header};
use super::secrets::{BoxSecrets, ModelMask};
use crate::base::denial::Denial;
use crate::base::error::{Error, Result};
use crate::base::host::Programs;
use crate::gate::Subject;
use crate::network::{AwsSigner, Broker, Dialer, HeldBodies, KeySource};

/// The agent's API key or login, which the broker adds to each request that the gate allows.
pub(super) struct ModelKey {
    box_gate: Rc<BoxGate>,
    brokered: Brokered,
    dialer: Rc<Dialer>,
    mask: ModelMask,
}

impl ModelKey {
    pub fn broker(
        box_gate: Rc<BoxGate>,
        brokered: Brokered,
        dialer: Rc<Dialer>,
        secrets: &Rc<BoxSecrets>,
    ) -> Broker {
        let mask = ModelMask::start(secrets.clone());
        Broker {
            upstream: brokered.upstream.clone(),
            replaced_prefix: brokered.replaced_prefix.clone(),
            routes: brokered.routes.clone(),
            source: Rc::new(Self { box_gate, brokered, dialer, mask }),
            held: HeldBodies::default(),
        }
    }

    fn subject(&self) -> Subject {
        Subject::Model(self.brokered.upstream.origin().ascii_serialization())
    }

    fn programs(&self) -> Programs {
        Programs::new(self.box_gate.context.box_writable.clone())
    }

    async fn obtain(&self) -> Result<Vec<Header>> {
        let app = &self.box_gate.app;
        match &self.brokered.secret {
            Secret::None | Secret::Aws { .. } => Ok(Vec::new()),
            Secret::Key(header) => Ok(vec![header.clone()]),
            Secret::Login(login, key) => {
                let token = login.access_token(&self.dialer, &app.background_tasks).await?;
                Ok(vec![key_header(key, &token)?])
            }
            Secret::Printed(helper, templates) => {
                let key = helper.printed((&self.programs(), &app.directories.home)).await?;
                templates.iter().map(|template| header(*template, &key)).collect()
            }
        }
    }

    fn refusal(&self, error: Error) -> Denial {
        let hint = error.fix.unwrap_or_else(|| "try again".into());
        let notice = format!("No model request was sent: {}; {hint}.", error.what);
        self.box_gate.prompter.tell(notice);
        self.subject().denial("the login", &error.what, &hint)
    }
}

impl KeySource for ModelKey {
    fn headers(&self) -> LocalBoxFuture<'_, Result<Vec<Header>, Denial>> {
        Box::pin(async move {
            self.box_gate.decide(self.subject()).await?;
            let own = self.obtain().await.map_err(|error| self.refusal(error))?;
            // As with the agents themselves, a custom header outranks the key's.
            Ok([own, self.brokered.headers.clone()].concat())
        })
    }

    fn has_secrets(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(self.mask.prepare())
    }

    fn without_secrets(&self, body: Bytes) -> Bytes {
        self.mask.apply(body)
    }

    fn signer(&self) -> LocalBoxFuture<'_, Result<Option<AwsSigner>, Denial>> {
        Box::pin(async move {
            let Secret::Aws { region, keys } = &self.brokered.secret else { return Ok(None) };
            let home = &self.box_gate.app.directories.home;
            let signer = keys.signer(region, (&self.programs(), home)).await;
            signer.map(Some).map_err(|error| self.refusal(error))
        })
    }
}
