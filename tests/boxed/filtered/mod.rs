//! What only the filtered view does. `make test` runs these where /dev/fuse opens.

mod coherence;
mod file_system;
mod held;
mod operations;
mod planting;
mod secrets;
mod sharing;
mod twin;
mod undo;
mod undo_sequences;
mod walks;

use crate::support::*;

fn world() -> World {
    World::with_view("filtered")
}
