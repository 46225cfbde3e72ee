//! `elicitation/create`: a form is only shown, but a URL opens the user's browser.

use std::rc::Rc;

use serde_json::{Value, json};

use super::{Server, SessionContext};
use crate::acp::relay::Call;
use crate::base::jsonrpc::RpcError;
use crate::base::net::Destination;
use crate::gate::{Reply, Request, Subject};

impl Server {
    pub(super) async fn elicit(
        self: &Rc<Self>,
        visit: &SessionContext,
        call: &Call,
    ) -> Result<Value, RpcError> {
        let (editor, params) = (self.relay.borrow().editor().clone(), &call.params);
        // Built anew, so that no field passes that was not checked.
        let mut checked = json!({ "message": params["message"].as_str().unwrap_or_default(), "mode": params["mode"] });
        match params["mode"].as_str() {
            Some("form") if editor.takes_forms => {
                checked["requestedSchema"] = params["requestedSchema"].clone()
            }
            Some("url") if editor.opens_urls => {
                let url = params["url"]
                    .as_str()
                    .and_then(|url| url::Url::parse(url).ok())
                    .filter(|url| url.scheme() == "https" && url.username().is_empty());
                let (at, url) =
                    url.and_then(|url| Some((Destination::from_url(&url).ok()?, url))).ok_or_else(
                        || RpcError::invalid_params("only a plain https URL can be opened"),
                    )?;
                self.pass_gate(
                    visit,
                    call,
                    &Request::of(Subject::Open { url: url.to_string(), at }),
                )
                .await?;
                checked["url"] = json!(url.as_str());
                checked["elicitationId"] = json!(params["elicitationId"].as_str());
            }
            _ => return Err(RpcError::invalid_params("the editor does not take this mode")),
        }
        match self
            .await_reply(|relay| relay.ask_editor(call.id, "elicitation/create", checked))
            .await
        {
            Reply::Result(result) => Ok(result),
            Reply::Error(error) => Err(error),
            Reply::Cancelled | Reply::Nobody(_) => call.service.cancelled(),
        }
    }
}
