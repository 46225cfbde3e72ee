//! When the box is why a command fails, the agent and the user learn the cause and the remedy.
