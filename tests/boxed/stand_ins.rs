//! The three kinds of file with a secret's name: ordinary, stand-in and empty.
