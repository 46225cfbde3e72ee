//! Lets a box reach the project's services by name, on the ports that they have themselves.

use crate::base::config::compose::Compose;
use crate::sandbox::Plan;

/// What a service's name means in a box. `localhost` on the same port may be something else.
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
