//! Waits until a service can be used.

use std::time::{Duration, Instant};

use bollard::exec::StartExecResults;
use bollard::models::{ExecConfig, HealthConfig};
use bollard::query_parameters::LogsOptions;
use futures_util::StreamExt;

use super::Stack;
use super::specs::GUEST;
use crate::base::config::compose::{COMPOSE_FILE, Health, Service};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::guest::messages::RelayMode;

/// Much shorter than the usual interval in a compose file, because a box is waiting to start.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const DEFAULT_CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(90);
const LAST_LINES: usize = 8;

impl Stack {
    /// Uses the compose file's check, or else the image's, or else a connection to the first port.
    pub(super) async fn await_health(
        &self,
        service: &Service,
        image_check: Option<HealthConfig>,
        id: &str,
        network: &str,
    ) -> Result<()> {
        let with_defaults = |test| Health {
            test,
            timeout: DEFAULT_CHECK_TIMEOUT,
            start_timeout: DEFAULT_START_TIMEOUT,
        };
        let from_image = || Health::command(&image_check?.test?).map(with_defaults);
        let health = service.health.clone().or_else(from_image);
        let (health, run_in) = match (health, service.ports.first()) {
            (Some(health), _) => (health, id),
            (None, Some(port)) => {
                let test = vec![GUEST.into(), RelayMode::REACH.into(), port.inside.to_string()];
                (with_defaults(test), network)
            }
            (None, None) => return Ok(()),
        };
        let start = Instant::now();
        let problem = loop {
            let tried = tokio::time::timeout(health.timeout, self.succeeds(run_in, &health.test));
            if tried.await == Ok(Some(true)) {
                return Ok(());
            }
            // Just after an exit, Podman reports a state that Docker's API does not have.
            let inspected = self.engine.client.inspect_container(id, None).await;
            let state = inspected.ok().and_then(|container| container.state);
            if let Some(state) = state.filter(|state| state.running != Some(true)) {
                break format!("it exited with status {}", state.exit_code.unwrap_or_default());
            }
            if start.elapsed() > health.start_timeout {
                break format!("it is not healthy after {} s", start.elapsed().as_secs());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        let what = format!("{problem}; the end of its log:\n{}", self.log_tail(id).await);
        Err(Error::new(what).fix(format!("mend it in {COMPOSE_FILE}; a service has no network")))
    }

    async fn succeeds(&self, container: &str, command: &[String]) -> Option<bool> {
        let client = &self.engine.client;
        let exec = ExecConfig {
            cmd: Some(command.to_vec()),
            attach_stdout: Some(true),
            ..Default::default()
        };
        let id = client.create_exec(container, exec).await.ok()?.id;
        if let StartExecResults::Attached { output, .. } =
            client.start_exec(&id, None).await.ok()?
        {
            output.take_while(|piece| std::future::ready(piece.is_ok())).count().await;
        }
        Some(client.inspect_exec(&id).await.ok()?.exit_code? == 0)
    }

    async fn log_tail(&self, id: &str) -> String {
        let tail = LAST_LINES.to_string();
        let options = LogsOptions { stdout: true, stderr: true, tail, ..Default::default() };
        let lines = self.engine.client.logs(id, Some(options)).take(LAST_LINES);
        let lines: Vec<_> = lines.filter_map(async |line| line.ok()).collect().await;
        let shown = |line: String| text::shortened(&text::one_line(line.trim_end()), 300);
        lines.iter().map(|line| shown(line.to_string())).collect::<Vec<_>>().join("\n")
    }
}
