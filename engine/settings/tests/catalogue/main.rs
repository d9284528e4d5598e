//! The catalogues, through their public interface.

mod addresses;
mod node;
mod security;
mod topic;
mod validation;

use skidway_settings::{Settings, SettingsError};

const NONE: [(&str, &str); 0] = [];

/// Splits `KEY=VALUE` words.
fn pairs(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.split_whitespace().map(|word| word.split_once('=').unwrap())
}

fn node(line: &str) -> Result<Settings, SettingsError> {
    Settings::from_pairs(pairs(line))
}

fn error_message(line: &str) -> String {
    node(line).unwrap_err().to_string()
}
