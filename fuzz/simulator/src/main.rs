//! Runs whole Skidway clusters from a seed, under faults.

fn main() {}
