//! The user's own tool settings and caches, in a box.
