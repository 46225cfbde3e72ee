//! Answers in place of Docker's engine, which no box gets. Its clients print the engine's errors, so
//! each of them names the cause and the remedy, and not a daemon that seems to be down.

use std::sync::Arc;

use hyper::StatusCode;
use serde_json::json;

use crate::base::box_layout::ENGINE_PORT;
use crate::base::stops::{NO_ENGINE, Stop, Stops};
use crate::network::http::{self, ClientEof};
use crate::sandbox::{BoxConnection, Plan};

const VARIABLE: &str = "DOCKER_HOST";

/// Leaves a box alone for which the user has named an engine.
pub fn add_to(plan: &mut Plan) {
    if !plan.setup.environment.iter().any(|(name, _)| name == VARIABLE) {
        let address = format!("tcp://127.0.0.1:{ENGINE_PORT}");
        plan.set(VARIABLE, &address);
        plan.setup.environment.push((VARIABLE.into(), address.into()));
        plan.setup.ports.push(ENGINE_PORT);
    }
}

pub async fn serve(stream: BoxConnection, stops: Arc<Stops>) {
    let refuse = async |_| {
        stops.record(Stop::Engine);
        let body = json!({ "message": format!("boxgate: {NO_ENGINE}") });
        Ok(http::json_response(StatusCode::FORBIDDEN, format!("{body}\n")))
    };
    http::serve(stream, ClientEof::StillListening, refuse).await
}
