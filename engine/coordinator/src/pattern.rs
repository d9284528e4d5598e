//! Regular expressions that clients send.

use regex_lite::{Regex, RegexBuilder};

const MAX_PATTERN_BYTES: usize = 4096;

/// Matches whole names, at worst in time in proportion to its compiled size times their bytes.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Compiles `pattern` into `limit` bytes at most, or says why not.
    pub fn new(pattern: &str, limit: usize) -> Result<Self, String> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("it is over {MAX_PATTERN_BYTES} bytes"));
        }
        let build = |text: &str| RegexBuilder::new(text).size_limit(limit).build();
        // Alone first, since one such as `a)(b` would pass inside the brackets.
        let whole = build(pattern).and_then(|_| build(&format!("^(?:{pattern})$")));
        whole.map(Self).map_err(|error| error.to_string())
    }

    /// Whether it matches all of `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}
