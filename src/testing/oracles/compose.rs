//! The properties of any compose file: either it is refused with an error that names the file, or
//! nothing in it reaches the host.

use std::collections::BTreeSet;
use std::path::Path;

use crate::base::config::compose::{Compose, Service, Storage};
use crate::base::config::is_reserved_port;
use crate::base::error::Result;

const ROOT: &str = "/src/shop";

pub fn parse(text: &str) -> Result<Compose> {
    Compose::parse(Path::new(ROOT), text, crate::base::config::compose::FIRST_PORT)
}

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let compose = match parse(text) {
        Ok(compose) => compose,
        Err(error) => {
            assert!(error.what.starts_with("/src/shop/.boxgate/compose.yml:"), "{error}");
            return assert!(!error.what.contains(char::is_control), "{error:?}");
        }
    };
    let (mut inside, mut outside) = (BTreeSet::new(), BTreeSet::new());
    for (_, port) in compose.ports() {
        assert!(inside.insert(port.inside) && outside.insert(port.outside));
        assert!(port.outside > 0 && !is_reserved_port(port.outside));
    }
    compose.services.iter().for_each(assert_is_contained);
    let variables: BTreeSet<_> = compose.services.iter().map(Service::url_variable).collect();
    assert_eq!(variables.len(), compose.services.len());
    if !text.contains(['\r', '\u{feff}']) {
        assert_eq!(parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), Ok(compose));
    }
}

fn assert_is_contained(service: &Service) {
    let is_plain = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let goes_up = |path: &Path| path.iter().any(|part| part == "..");
    assert!(is_plain(&service.name));
    // The image's name becomes part of a URL in requests to the engine.
    assert!(!service.image.contains(['?', '#', '%', ' ']) && !service.image.contains(".."));
    assert!(service.environment.keys().all(|name| !name.is_empty() && !name.contains('=')));
    for (target, storage) in &service.storage {
        assert!(target.starts_with('/') && !target.contains([':', ',', '\0']));
        assert!(Path::new(target).parent().is_some() && !goes_up(target.as_ref()));
        match storage {
            Storage::Bind(bind) => assert!(bind.source.starts_with(ROOT) && !goes_up(&bind.source)),
            Storage::Volume { name, .. } => assert!(is_plain(name)),
            Storage::Anonymous | Storage::Temporary => {}
        }
    }
}
