//! Programs from the distribution, and git's helpers, in a box.
