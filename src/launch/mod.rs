//! Assembles one live box from the settings, the workspace, a back end, the gate and the network.
//! Every command that starts a box comes through [`launch`].

pub mod adapters;
pub mod agents;
mod app;
mod backends;
mod box_gate;
mod dev_servers;
pub mod fixed_answer;
mod folders;
mod forks;
mod freshness;
mod git_remotes;
mod gone_projects;
mod held;
mod host_ports;
pub mod images;
mod model_key;
mod no_engine;
pub mod node;
pub mod plan;
mod port_router;
mod registries;
mod registry_gate;
mod secrets;
mod server_offers;
pub mod services;
mod start;
pub mod tools;
mod turn_monitor;
mod undo;
mod view_driver;

pub use app::{App, Delegation, current_directory};
pub use box_gate::{BoxGate, OpenTurn, Prompter, preview};
pub use folders::{Needed, NeededFolders, Scan};
pub use forks::Forks;
pub use freshness::Freshness;
pub use gone_projects::GoneProject;
pub use held::review_held;
pub use server_offers::{OfferStyle, ServerOffers};
pub use start::{Launched, launch};
pub use turn_monitor::TurnMonitor;
pub use undo::BoxUndo;
