//! Translates RE2's syntax, which Kafka accepts, to that of `regex_lite`.
//!
//! They differ in quoting, octal escapes, Unicode classes, and which characters are special. So
//! every literal is written as an escape, and only syntax that both share is copied.

use std::fmt::Write;
use std::ops::RangeInclusive;

use regex_syntax::hir::{Class, HirKind};

const MOST_REPEATS: u32 = 1000;

/// The most bytes that a pattern may have once its Unicode classes are expanded.
const LONGEST_TRANSLATION: usize = 256 << 10;

/// `pattern` for `regex_lite`, to be matched against names with no character after `last`.
pub(super) fn translate(pattern: &str, last: char) -> Result<String, String> {
    let mut translator = Translator { rest: pattern, last, out: String::new() };
    let mut follows_repetition = false;
    while !translator.rest.is_empty() {
        let is_repetition = translator.repetition()?;
        if !is_repetition {
            translator.atom()?;
        } else if follows_repetition {
            return Err("it repeats a repetition".into());
        }
        follows_repetition = is_repetition;
    }
    Ok(translator.out)
}

struct Translator<'a> {
    rest: &'a str,
    last: char,
    out: String,
}

impl<'a> Translator<'a> {
    /// Copies `*`, `+`, `?` or a count in braces, if one comes next.
    fn repetition(&mut self) -> Result<bool, String> {
        let length = match self.rest.as_bytes()[0] {
            b'*' | b'+' | b'?' => 1,
            b'{' => match counts(self.rest) {
                Some((_, most)) if most > MOST_REPEATS => {
                    return Err(format!("it repeats more than {MOST_REPEATS} times"));
                }
                Some((length, _)) => length,
                None => return Ok(false),
            },
            _ => return Ok(false),
        };
        let is_lazy = self.rest[length..].starts_with('?');
        self.pass_on(length + usize::from(is_lazy));
        Ok(true)
    }

    fn atom(&mut self) -> Result<(), String> {
        if self.skip(r"\Q") {
            let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            self.rest = rest;
            quoted.chars().for_each(|c| self.literal(c));
        } else if self.rest.starts_with("(?") {
            self.group_with_options()?;
        } else if self.skip("[") {
            self.class()?;
        } else if self.comes_escaped("AbBzdDsSwW") {
            self.pass_on(2);
        } else if self.comes_escaped("pP") {
            self.out.push('[');
            self.unicode_class()?;
            self.out.push(']');
        } else if self.rest.starts_with(['(', ')', '|', '.', '^', '$']) {
            self.pass_on(1);
        } else {
            let c = self.character()?;
            self.literal(c);
        }
        Ok(())
    }

    /// A name is dropped, since nothing is captured.
    fn group_with_options(&mut self) -> Result<(), String> {
        if self.skip("(?P<") || self.skip("(?<") {
            let name = self.take_until('>').ok_or("a group's name has no end")?;
            let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            if name.is_empty() || !name.chars().all(in_name) {
                return Err("it has look-around, or a group with a bad name".into());
            }
            self.out.push('(');
            return Ok(());
        }
        let after_flags = self.rest[2..].trim_start_matches(['i', 'm', 's', 'U', '-']);
        if !after_flags.starts_with([':', ')']) {
            return Err("it has look-around, or a flag other than i, m, s and U".into());
        }
        if !self.skip("(?)") {
            self.pass_on(self.rest.len() - after_flags.len() + 1);
        }
        Ok(())
    }

    /// What follows the opening bracket. A `]` that comes first is a member.
    fn class(&mut self) -> Result<(), String> {
        let is_negated = self.skip("^");
        self.out.push_str(if is_negated { "[^" } else { "[" });
        loop {
            self.class_member()?;
            if self.skip("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    fn class_member(&mut self) -> Result<(), String> {
        let named = self.rest.strip_prefix("[:").and_then(|it| it.split_once(":]"));
        if let Some((name, _)) = named {
            const NAMES: &str = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
            let name_alone = name.strip_prefix('^').unwrap_or(name);
            if !NAMES.split(' ').any(|known| known == name_alone) {
                return Err("it has an unknown class between [: and :]".into());
            }
            self.pass_on(name.len() + 4);
        } else if self.comes_escaped("dDsSwW") {
            self.pass_on(2);
        } else if self.comes_escaped("pP") {
            self.unicode_class()?;
        } else {
            let first = self.character()?;
            let is_range = !self.rest.starts_with("-]") && self.skip("-");
            let last = if is_range { self.character()? } else { first };
            self.range(first..=last);
        }
        Ok(())
    }

    /// Writes the members of `\pL`, `\p{Greek}`, `\p{^Greek}` or the same with `\P`.
    fn unicode_class(&mut self) -> Result<(), String> {
        const UNKNOWN: &str = "it has an unknown Unicode class";
        let is_negated = self.rest.starts_with(r"\P");
        self.rest = &self.rest[2..];
        let name = if self.skip("{") {
            self.take_until('}').ok_or(UNKNOWN)?.to_owned()
        } else {
            self.next().ok_or(UNKNOWN)?.into()
        };
        let letter = if is_negated == name.starts_with('^') { 'p' } else { 'P' };
        let name = name.strip_prefix('^').unwrap_or(&name);
        let is_plain = name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        let parsed =
            regex_syntax::parse(&format!(r"[\{letter}{{{name}}}\x{{10fffe}}-\x{{10ffff}}]"));
        // The two added code points are in no text. They keep the class from being empty or
        // a single character.
        let Some(HirKind::Class(Class::Unicode(class))) =
            parsed.ok().filter(|_| is_plain).map(|it| it.into_kind())
        else {
            return Err(UNKNOWN.into());
        };
        for range in class.ranges() {
            if range.start() <= self.last || range.end() == char::MAX {
                self.range(range.start()..=range.end());
            }
        }
        if self.out.len() > LONGEST_TRANSLATION {
            return Err("it has too many Unicode classes".into());
        }
        Ok(())
    }

    /// One character, which may be escaped.
    fn character(&mut self) -> Result<char, String> {
        const BAD: &str = "it has an escape that RE2 does not know";
        let c = self.next().ok_or("a class has no closing ]")?;
        if c != '\\' {
            return Ok(c);
        }
        let octal = self.rest.bytes().take(3).take_while(|it| matches!(it, b'0'..=b'7'));
        let digits = &self.rest[..octal.count()];
        // One digit other than 0 would be a back reference.
        let code = if digits.len() > 1 || digits == "0" {
            self.rest = &self.rest[digits.len()..];
            u32::from_str_radix(digits, 8).ok()
        } else if self.skip("x") {
            let digits = if self.skip("{") {
                self.take_until('}')
            } else {
                let (digits, rest) = self.rest.split_at_checked(2).ok_or(BAD)?;
                self.rest = rest;
                Some(digits)
            };
            let digits = digits.filter(|it| !it.starts_with('+'));
            digits.and_then(|it| u32::from_str_radix(it, 16).ok())
        } else {
            match self.next().ok_or("it ends in a backslash")? {
                'a' => Some(0x07),
                'f' => Some(0x0c),
                'n' => Some(0x0a),
                'r' => Some(0x0d),
                't' => Some(0x09),
                'v' => Some(0x0b),
                c => (!c.is_ascii_alphanumeric()).then_some(c.into()),
            }
        };
        Ok(code.and_then(char::from_u32).ok_or(BAD)?)
    }

    fn range(&mut self, range: RangeInclusive<char>) {
        self.literal(*range.start());
        if range.start() != range.end() {
            self.out.push('-');
            self.literal(*range.end());
        }
    }

    fn literal(&mut self, c: char) {
        write!(self.out, r"\x{{{:x}}}", u32::from(c)).expect("a string takes any text");
    }

    fn comes_escaped(&self, letters: &str) -> bool {
        let escaped = self.rest.strip_prefix('\\');
        escaped.is_some_and(|it| it.starts_with(|c| letters.contains(c)))
    }

    fn pass_on(&mut self, length: usize) {
        let (text, rest) = self.rest.split_at(length);
        self.out.push_str(text);
        self.rest = rest;
    }

    fn skip(&mut self, start: &str) -> bool {
        let rest = self.rest.strip_prefix(start);
        rest.inspect(|rest| self.rest = rest).is_some()
    }

    fn take_until(&mut self, end: char) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(taken)
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }
}

/// The length and the largest number of `{n}`, `{n,}` or `{n,m}` at the start of `text`. Any other
/// brace stands for itself.
fn counts(text: &str) -> Option<(usize, u32)> {
    let after = text[1..].trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
    let inside = &text[1..text.len() - after.strip_prefix('}')?.len() - 1];
    let number = |digits: &str| {
        let is_number = digits == "0" || digits.starts_with(|c| ('1'..='9').contains(&c));
        (is_number && !digits.contains(',')).then(|| digits.parse().unwrap_or(u32::MAX))
    };
    let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
    let most = if most.is_empty() { 0 } else { number(most)? };
    Some((inside.len() + 2, number(least)?.max(most)))
}
