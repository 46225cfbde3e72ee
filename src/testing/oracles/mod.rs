//! Properties that must hold for any input. The seeded tests and the fuzz targets both check them.

pub mod compose;
pub mod dns;
pub mod git;
pub mod ignore;
pub mod images;
pub mod link;
pub mod logins;
pub mod placeholders;
pub mod proxy;
pub mod registries;
pub mod relay;
pub mod shell;
pub mod stand_ins;
pub mod wire;
