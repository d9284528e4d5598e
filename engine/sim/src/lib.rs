//! A simulated machine that runs Skidway's engine from a seed.
