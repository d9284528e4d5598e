//! Regular expressions that clients send, in RE2's syntax.

mod re2;

use regex_lite::{Regex, RegexBuilder};

const MAX_PATTERN_BYTES: usize = 4096;

/// Matches whole names, at worst in time in proportion to its compiled size times their bytes.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Compiles `pattern` into at most `limit` bytes. The error says why it is invalid.
    pub fn new(pattern: &str, limit: usize) -> Result<Self, String> {
        Self::for_names_up_to(char::MAX, pattern, limit)
    }

    /// The same for topics. Their names are ASCII, which keeps a class such as `\pL` small.
    pub fn for_topics(pattern: &str, limit: usize) -> Result<Self, String> {
        Self::for_names_up_to('\x7f', pattern, limit)
    }

    fn for_names_up_to(last: char, pattern: &str, limit: usize) -> Result<Self, String> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("it is over {MAX_PATTERN_BYTES} bytes"));
        }
        let pattern = &re2::translate(pattern, last)?;
        let build = |text: &str| RegexBuilder::new(text).size_limit(limit).build();
        // Compile it alone first: an invalid one such as `a)(b` becomes valid inside the brackets.
        let whole = build(pattern).and_then(|_| build(&format!("^(?:{pattern})$")));
        whole.map(Self).map_err(|error| error.to_string())
    }

    /// Whether it matches all of `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 128 << 10;

    #[test]
    fn a_pattern_means_what_it_does_in_re2() {
        for (pattern, matched, other) in [
            (r"\Q.eu-\E.*", ".eu-1", "xeu-1"),
            (r"\Qa\E\\E\Q*", r"a\E*", "a"),
            (r"a\Qb.\E+", "ab..", "ab.b."),
            (r"\pL+\p{Nd}\P{Lu}\p{^Greek}", "aé1bc", "aé1Bc"),
            (r"[^\p{Lu}\d]", "a", "É"),
            (r"\101\0\x41\x{41}", "A\0AA", "A"),
            ("a{,2}{x}{", "a{,2}{x}{", "aa"),
            ("a{2,3}?", "aaa", "a"),
            ("[a[b&&c~~]+", "[&~", "d"),
            ("[]a-]+", "]-a", "b"),
            (r"[\w-.]+", "a-.", "/"),
            ("[+--]", ",", "."),
            ("[[:^alpha:]]", "1", "a"),
            (r"\<a\>\_", "<a>_", "a_"),
            ("(?i)(?P<a>x)(?<b>y)(?-i:z) #", "XYz #", "XYZ #"),
        ] {
            let compiled = Pattern::new(pattern, LIMIT).unwrap();
            assert!(compiled.matches(matched) && !compiled.matches(other), "{pattern}");
        }
        assert!(Pattern::for_topics(r"\pL[^\pL]", 1 << 10).unwrap().matches("a1"));
    }

    #[test]
    fn what_re2_refuses_is_refused() {
        let all = r"a** a*+ a{1001} a{2,1} (?x)a (?=a) (?<!a)b (a)\1 \8 \Z \u0041 \E [a [z-a] [\b]
                    [[:word:][:nope:]] \p{Nope} ) a)(b * \ \x4";
        for pattern in all.split_whitespace() {
            assert!(Pattern::new(pattern, LIMIT).is_err(), "{pattern}");
        }
        assert!(Pattern::new(&r"\pL".repeat(1300), usize::MAX).is_err());
    }

    #[test]
    fn any_text_is_compiled_or_refused_and_matches_itself_once_quoted() {
        let letters = Vec::from_iter(r"\QEpPLx07é[]^-{},()?<>:*+|$. ".chars());
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let text =
                String::from_iter((0..rng.u8(..12)).map(|_| letters[rng.usize(..letters.len())]));
            drop(Pattern::new(&text, LIMIT));
            let quoted = format!(r"\Q{}\E", text.replace(r"\E", r"\E\\E\Q"));
            assert!(Pattern::new(&quoted, LIMIT).unwrap().matches(&text), "{text}");
        }
    }
}
