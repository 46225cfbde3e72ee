//! What only the filtered view does. `make test` runs these where /dev/fuse opens.

mod file_system;
mod operations;
mod planting;
mod secrets;

use crate::support::*;

fn world() -> World {
    World::with_view("filtered")
}
