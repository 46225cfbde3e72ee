//! Real frameworks that load files with a secret's name.
