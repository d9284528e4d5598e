//! The name that ACLs know a client by.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use regex_lite::Regex;

/// An authenticated identity, such as `User:alice`. It prints escaped, since clients choose it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal(Arc<str>);

impl Principal {
    /// The user with this name.
    pub fn user(name: &str) -> Self {
        Self(format!("User:{name}").into())
    }

    /// A client that has not authenticated.
    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    /// As an ACL names it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}

/// How the subject of a certificate becomes a principal: Kafka's `ssl.principal.mapping.rules`.
#[derive(Clone, Debug)]
pub struct PrincipalRules {
    text: String,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
enum Rule {
    WholeSubject,
    Rewrite { pattern: Regex, replacement: String, case: fn(&str) -> String },
}

impl PrincipalRules {
    /// The principal from the first rule that matches all of `subject`.
    pub fn apply(&self, subject: &str) -> Option<Principal> {
        let name = self.rules.iter().find_map(|rule| match rule {
            Rule::WholeSubject => Some(subject.into()),
            Rule::Rewrite { pattern, replacement, case } => {
                let mut name = String::new();
                pattern.captures(subject)?.expand(replacement, &mut name);
                Some(case(&name))
            }
        });
        // A service mesh's certificates have no subject, and as in Kafka they all are `User:`.
        name.filter(|name| !name.is_empty() || subject.is_empty())
            .map(|name| Principal::user(&name))
    }
}

impl FromStr for PrincipalRules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        loop {
            let (rule, after) = Rule::parse_first(rest)?;
            rules.push(rule);
            rest = after.trim_start();
            if rest.is_empty() {
                return Ok(Self { text: text.into(), rules });
            }
            rest = rest.strip_prefix(',').ok_or("Expected a comma after a rule")?.trim_start();
        }
    }
}

impl PartialEq for PrincipalRules {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Rule {
    /// The rule that `text` starts with, and the text after it.
    fn parse_first(text: &str) -> Result<(Self, &str), String> {
        const SYNTAX: &str = "Expected DEFAULT or RULE:PATTERN/REPLACEMENT/[L|U],...";
        if let Some(rest) = text.strip_prefix("DEFAULT") {
            return Ok((Self::WholeSubject, rest));
        }
        let (pattern, rest) = text.strip_prefix("RULE:").and_then(until_slash).ok_or(SYNTAX)?;
        let (replacement, rest) = until_slash(rest).ok_or(SYNTAX)?;
        let (case, rest): (fn(&str) -> String, _) = match rest.split_at_checked(1) {
            Some(("L", rest)) => (str::to_lowercase, rest),
            Some(("U", rest)) => (str::to_uppercase, rest),
            _ => (str::to_owned, rest),
        };
        // Compiled alone first, so that a stray parenthesis can't get out of the anchors.
        let pattern = Regex::new(pattern)
            .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
            .map_err(|error| format!("A pattern is not a regular expression: {error}"))?;
        Ok((Self::Rewrite { pattern, replacement: from_java(replacement), case }, rest))
    }
}

/// Splits at the first slash that is not escaped by a backslash.
fn until_slash(text: &str) -> Option<(&str, &str)> {
    let mut escaped = false;
    text.split_once(|c| {
        let ends = c == '/' && !escaped;
        escaped = c == '\\' && !escaped;
        ends
    })
}

/// Converts a replacement from Java, where `$1a` is group 1 and a letter, and `\` escapes.
fn from_java(replacement: &str) -> String {
    let (mut ours, mut chars) = (String::new(), replacement.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '$' if chars.peek().is_some_and(char::is_ascii_digit) => {
                ours.extend(['$', '{'].into_iter().chain(chars.next()).chain(['}']));
            }
            '\\' if chars.next_if_eq(&'$').is_some() => ours.push_str("$$"),
            '\\' => ours.extend(chars.next()),
            c => ours.push(c),
        }
    }
    ours
}
