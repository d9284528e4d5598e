//! Skidway's controller thread: drives the cluster's rules over disk and network.
