//! The differences from Kafka that are meant. `docs/compatibility.md` gives the reason for each.

use wildmatch::WildMatch;

/// A row of the table in the docs, and patterns for the lines of the report that it explains.
const DIFFERENCES: &[(&str, &[&str])] = &[];

/// The patterns, and whether each has matched.
pub(crate) struct Deliberate(Vec<(WildMatch, bool)>);

impl Deliberate {
    pub(crate) fn new() -> Self {
        let patterns = DIFFERENCES.iter().flat_map(|(_, patterns)| *patterns);
        Self(
            patterns
                .map(|pattern| (WildMatch::new(pattern), false))
                .collect(),
        )
    }

    pub(crate) fn explains(&mut self, line: &str) -> bool {
        let found = self.0.iter_mut().find(|(pattern, _)| pattern.matches(line));
        found.map(|(_, used)| *used = true).is_some()
    }

    pub(crate) fn unused(&self) -> impl Iterator<Item = String> {
        (self.0.iter().filter(|(_, used)| !used)).map(|(pattern, _)| pattern.to_string())
    }
}
