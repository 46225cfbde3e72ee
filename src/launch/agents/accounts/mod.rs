//! Who is signed in to each agent, where the login is kept, and how much of it a box gets.

mod access;
mod apis;
mod brokered;
mod browser;
mod document;
mod migration;
mod name;
mod refresh;
mod sign_in;
mod status;
mod subscription;
#[cfg(test)]
mod tests;
mod tokens;
mod vault;

pub use access::{LoginAccess, LoginHome};
pub use brokered::LoginBroker;
pub use browser::Browser;
pub use name::Account;
pub use sign_in::SignIn;
pub use status::{Source, Status};
pub use subscription::Subscription;
pub use vault::Vault;
#[cfg(any(test, fuzzing))]
pub use {document::Document, refresh::Refresh};
