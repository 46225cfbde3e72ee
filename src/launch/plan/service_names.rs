//! Lets a box reach each of the project's services by its name and its own port, as in `db:5432`.

use crate::base::config::compose::Compose;
use crate::sandbox::Plan;

/// The address of every service's name in a box. It is not 127.0.0.1, because something else may
/// listen on the same port of `localhost`.
const SERVICES_ADDRESS: std::net::Ipv4Addr = std::net::Ipv4Addr::new(127, 0, 0, 2);

pub fn add(plan: &mut Plan, compose: &Compose) {
    let names: Vec<_> = compose.services.iter().map(|service| service.name.as_str()).collect();
    plan.append("/etc/hosts", &format!("{SERVICES_ADDRESS} {}\n", names.join(" ")));
    for variable in ["NO_PROXY", "no_proxy"] {
        plan.variables.entry(variable.into()).or_default().push(format!(",{}", names.join(",")));
    }
    let ports =
        compose.ports().map(|(_, port)| ((SERVICES_ADDRESS, port.inside).into(), port.outside));
    plan.setup.stand_in_ports.extend(ports);
}
