//! Who is signed in to each agent, where the login is kept, and how much of it a box gets.

mod browser;
mod name;
mod refreshes;
mod sign_in;
mod status;
mod subscription;
#[cfg(test)]
mod tests;
mod tokens;
mod vault;

pub use browser::Browser;
pub use name::Account;
pub use refreshes::Refreshes;
pub use sign_in::SignIn;
pub use status::{Source, Status};
pub use subscription::Subscription;
pub use vault::{LoginAccess, SHARED_IN_BOX, SharedLogin, SharedMount, Vault};
