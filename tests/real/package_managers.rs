//! Real package managers, on the host and then in a box.
