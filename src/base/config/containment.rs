//! How far code is trusted, and the isolation boundary that it therefore needs.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boundary {
    None,
    Kernel,
    Hardware,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TrustLevel {
    /// What boxgate does itself, such as connecting to a host.
    Trusted,
    /// A model's commands.
    SemiTrusted,
    Untrusted,
}

/// The boundary that the settings demand for a model's commands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Containment {
    #[default]
    Kernel,
    Hardware,
}

impl Containment {
    pub fn of_commands(self) -> TrustLevel {
        match self {
            Self::Kernel => TrustLevel::SemiTrusted,
            Self::Hardware => TrustLevel::Untrusted,
        }
    }
}

impl TrustLevel {
    pub fn needs(self) -> Boundary {
        match self {
            Self::Trusted => Boundary::None,
            Self::SemiTrusted => Boundary::Kernel,
            Self::Untrusted => Boundary::Hardware,
        }
    }
}
