//! Skidway's settings: names, defaults and typed values.
