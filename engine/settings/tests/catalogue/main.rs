//! The catalogues, through their public interface.

mod addresses;
mod node;
mod security;
mod topic;
mod validation;

use skidway_settings::{Settings, SettingsError};

const NONE: [(&str, &str); 0] = [];

/// The settings for `KEY=VALUE` words.
fn node(line: &str) -> Result<Settings, SettingsError> {
    let words = line.split_whitespace();
    Settings::from_pairs(words.map(|word| word.split_once('=').unwrap()))
}

fn error_message(line: &str) -> String {
    node(line).unwrap_err().to_string()
}
