//! ACLs as a CSV file, one on each line.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::IpAddr;

use csv::{ReaderBuilder, StringRecord};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use skidway_client::admin::{Acl, Operation, ResourceType};
use skidway_text::{TextFile, is_quoted, needs_escape};

use super::rules::{principal, word};
use super::{pattern, permission};
use crate::failure::{Failure, Result};

const COLUMNS: [&str; 7] =
    ["principal", "permission", "operation", "resource_type", "name", "pattern", "host"];

/// A column for people, which is not read.
const COMMENT: &str = "comment";

/// Starts a value that is percent-encoded, and then taken exactly as it is.
const ESCAPED: &str = "escaped:";
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'"').add(b'\'');

const OPERATIONS: [Operation; 14] = {
    use Operation::*;
    [
        All,
        Read,
        Write,
        Create,
        Delete,
        Alter,
        Describe,
        DescribeConfigs,
        AlterConfigs,
        ClusterAction,
        IdempotentWrite,
        TwoPhaseCommit,
        CreateTokens,
        DescribeTokens,
    ]
};

const RESOURCE_TYPES: [ResourceType; 6] = {
    use ResourceType::*;
    [Topic, Group, Cluster, TransactionalId, DelegationToken, User]
};

/// What Skidway takes for a name, a principal or a host.
const MAX_FIELD_BYTES: usize = 1024;

/// Each ACL of a file, with the first line that has it.
pub(super) type Lines = BTreeMap<Acl, usize>;

/// What is wrong, each with its line's number.
pub(super) type Faults = Vec<String>;

pub(super) fn write(acls: &[Acl]) -> Result<Vec<u8>> {
    const IN_MEMORY: &str = "writing to memory cannot fail";
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS).expect(IN_MEMORY);
    for acl in acls {
        if !OPERATIONS.contains(&acl.operation) || !RESOURCE_TYPES.contains(&acl.resource_type) {
            let message = format!("an ACL of {} is of a kind that has no name here", acl.principal);
            return Err(Failure::failed(message).hint("use a newer release of skidway"));
        }
        let is_read_back = principal(&acl.principal).is_ok_and(|it| it == acl.principal);
        let fields = [
            &*escape(&acl.principal, !is_read_back),
            permission(acl),
            &word(acl.operation),
            &word(acl.resource_type),
            &escape(&acl.name, false),
            pattern(acl),
            &escape(&acl.host, false),
        ];
        writer.write_record(fields).expect(IN_MEMORY);
    }
    Ok(writer.into_inner().expect(IN_MEMORY))
}

/// Escapes what an editor, a terminal, a spreadsheet or [`read`] would change or act on.
fn escape(text: &str, always: bool) -> Cow<'_, str> {
    let is_plain = !always
        && !text.is_empty()
        && text.trim() == text
        && !text.starts_with(['#', '=', '+', '-', '@'])
        && !text.starts_with(ESCAPED)
        && !is_quoted(text)
        && !text.contains(is_invisible);
    if is_plain {
        text.into()
    } else {
        format!("{ESCAPED}{}", utf8_percent_encode(text, ENCODED)).into()
    }
}

fn is_invisible(c: char) -> bool {
    c.is_control() || needs_escape(c) || matches!(c, '\u{feff}' | '\u{200b}')
}

pub(super) fn read(bytes: &[u8]) -> Result<Lines, Faults> {
    let file = TextFile::decode(bytes);
    let (mut numbers, mut text) = (Vec::new(), String::new());
    for line in file.lines() {
        let start =
            line.lossy.trim_start_matches(|c: char| c.is_whitespace() || ",;\"".contains(c));
        let is_comment = line.lossy.trim_start().trim_start_matches('"').starts_with('#');
        // Excel may name its separator above the heading.
        let names_separator = text.is_empty() && start.starts_with("sep=");
        if !start.is_empty() && !is_comment && !names_separator {
            text.extend([line.checked().map_err(|it| vec![it.to_string()])?, "\n"]);
            numbers.push(line.number);
        }
    }
    let first = text.lines().next().unwrap_or_default();
    let separator = first.bytes().find(|it| b",;\t".contains(it)).unwrap_or(b',');
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    let records = builder.from_reader(text.as_bytes()).into_records();
    let mut rows = numbers.into_iter().zip(records.map(|it| it.expect("it is UTF-8 in memory")));

    let expected =
        format!("the first row must name the columns {}, and may add {COMMENT}", COLUMNS.join(","));
    let (number, heading) = rows.next().ok_or_else(|| vec![format!("it is empty; {expected}")])?;
    let columns = Columns::named(&heading);
    let columns = columns.map_err(|fault| vec![format!("line {number}: {fault}; {expected}")])?;
    let (mut acls, mut faults) = (Lines::new(), Faults::new());
    // Files that were joined repeat the heading.
    for (number, row) in rows.filter(|(_, row)| *row != heading) {
        if row.as_slice().contains('\n') {
            faults.push(format!("line {number}: a quote is not closed"));
            break;
        }
        match columns.acl(&row) {
            Ok(acl) => _ = acls.entry(acl).or_insert(number),
            Err(fault) => faults.push(format!("line {number}: {fault}")),
        }
    }
    if faults.is_empty() { Ok(acls) } else { Err(faults) }
}

/// Where in a row each of [`COLUMNS`] is.
struct Columns {
    places: [usize; COLUMNS.len()],
    comment: Option<usize>,
}

impl Columns {
    fn named(heading: &StringRecord) -> Result<Self, String> {
        let (mut places, mut comment) = ([None; COLUMNS.len()], None);
        for (place, name) in heading.iter().enumerate().filter(|it| !it.1.trim().is_empty()) {
            let slot = match COLUMNS.iter().position(|it| is_same_word(it, name)) {
                Some(column) => &mut places[column],
                None if is_same_word(COMMENT, name) => &mut comment,
                None => return Err(format!("{} is no column", shown(name))),
            };
            if slot.replace(place).is_some() {
                return Err(format!("there are two columns {}", shown(name)));
            }
        }
        if let Some(column) = places.iter().position(Option::is_none) {
            return Err(format!("there is no column {}", COLUMNS[column]));
        }
        Ok(Self { places: places.map(Option::unwrap_or_default), comment })
    }

    fn acl(&self, row: &StringRecord) -> Result<Acl, String> {
        let is_named = |place| self.places.contains(&place) || self.comment == Some(place);
        if row.iter().enumerate().any(|(place, it)| !is_named(place) && !it.trim().is_empty()) {
            return Err("it has a value outside the columns; quote a value that has a comma".into());
        }
        let cells = self.places.map(|place| row.get(place).unwrap_or_default().trim());
        if let Some(column) = cells.iter().position(|it| it.is_empty()) {
            return Err(format!("it has no {}", COLUMNS[column]));
        }
        let [who, allows, operation, kind, name, pattern, host] = cells;
        let exact = unescape(who)?;
        let who = if who.starts_with(ESCAPED) {
            exact
        } else {
            principal(who).map_err(|fault| format!("principal {}: {fault}", shown(who)))?
        };
        let allows = one_of("permission", allows, &["allow", "deny"])? == 0;
        let operation = variant("operation", operation, &OPERATIONS)?;
        let kind = variant("resource_type", kind, &RESOURCE_TYPES)?;
        let mut acl = Acl::allow(who, operation, kind, unescape(name)?).host(unescape(host)?);
        acl.is_prefixed = one_of("pattern", pattern, &["literal", "prefixed"])? == 1;
        acl.allows = allows;
        Ok(acl)
    }
}

/// Why the controller would refuse `acl`, after it had taken the ACLs before it.
pub(super) fn refusal(acl: &Acl) -> Option<String> {
    let fields = [&acl.name, &acl.principal, &acl.host];
    let is_host = acl.host == "*" || acl.host.parse::<IpAddr>().is_ok();
    if fields.iter().any(|it| !(1..=MAX_FIELD_BYTES).contains(&it.len())) {
        Some(format!("a name, a principal and a host each have from 1 to {MAX_FIELD_BYTES} bytes"))
    } else if acl.resource_type == ResourceType::Cluster && acl.name != Acl::CLUSTER {
        Some(format!("the cluster's name is {}", Acl::CLUSTER))
    } else if !acl.principal.contains(':') {
        Some("a principal has a type and a name, as in User:alice".into())
    } else if !(acl.allows || is_host && acl.principal.starts_with("User:")) {
        Some("it would deny nobody: a principal is User:NAME, and a host an IP address or *".into())
    } else {
        None
    }
}

fn unescape(cell: &str) -> Result<String, String> {
    match cell.strip_prefix(ESCAPED) {
        Some(encoded) => match percent_decode_str(encoded).decode_utf8() {
            Ok(text) => Ok(text.into()),
            Err(_) => Err(format!("{} does not decode to UTF-8", shown(cell))),
        },
        None if is_quoted(cell) => Err(format!(
            "the quotes would be part of {}; use double quotes, with no space before them",
            shown(cell)
        )),
        None if cell.contains(is_invisible) => {
            Err(format!("{} has an invisible character", shown(cell)))
        }
        None => Ok(cell.into()),
    }
}

/// Kafka's tools spell `describe-configs` as `DescribeConfigs` and `DESCRIBE_CONFIGS`.
fn is_same_word(one: &str, other: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.trim().bytes().filter(|it| !b"-_ ".contains(it)).map(|it| it.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

fn one_of(column: &str, cell: &str, words: &[&str]) -> Result<usize, String> {
    let found = words.iter().position(|it| is_same_word(it, cell));
    found.ok_or_else(|| format!("the {column} is {}, not {}", words.join(" or "), shown(cell)))
}

fn variant<T: Copy + Debug>(column: &str, cell: &str, known: &[T]) -> Result<T, String> {
    known.iter().copied().find(|it| is_same_word(&format!("{it:?}"), cell)).ok_or_else(|| {
        let known = Vec::from_iter(known.iter().map(word)).join(", ");
        format!("{} is no {column}; those are {known}", shown(cell))
    })
}

/// The start of a value, in quotes.
fn shown(cell: &str) -> String {
    format!("{:?}", String::from_iter(cell.chars().take(60)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    const HEADING: &str = "principal,permission,operation,resource_type,name,pattern,host\n";

    fn text() -> impl Strategy<Value = String> {
        "(User:|user:|escaped:|sep=)?[a%20:,;\"'#= \t\r\n\\\\*é\u{feff}\u{fffd}\u{a0}\u{202e}]{0,6}"
    }

    #[test]
    fn a_file_may_be_saved_by_a_spreadsheet() {
        let saved = "\u{feff}sep=;\r\n# Billing\r\nHost; Principal;Permission;Operation;Resource Type;\
                     Name;Pattern;Comment;\r\n;;;\r\n*;\"CN=a;b\";ALLOW;DESCRIBE_CONFIGS;Topic; t ;PREFIXED;x;";
        let acl = Acl::allow("User:CN=a;b", Operation::DescribeConfigs, ResourceType::Topic, "t");
        assert_eq!(read(saved.as_bytes()), Ok(Lines::from([(acl.prefixed(), 5)])));
    }

    #[test]
    fn each_fault_is_named_with_its_line() {
        let rows = "a,allow,reed,topic,t,literal,*\n\na,allow,read,topic,t,literal\n\
                    CN=a,O=b,allow,read,topic,t,literal,*\na,allow,read,topic, \"t\",literal,*\n\
                    a,allow,read,topic,\"t,literal,*\n";
        let faults = read(format!("{HEADING}{rows}").as_bytes()).unwrap_err();
        let starts = [
            "line 2: \"reed\" is no operation",
            "line 4: it has no host",
            "line 5: it has a value outside",
            "line 6: the quotes",
            "line 7: a quote is not closed",
        ];
        assert_eq!(faults.len(), starts.len(), "{faults:?}");
        assert!(faults.iter().zip(starts).all(|(it, start)| it.starts_with(start)), "{faults:?}");
        assert!(read(b"").is_err() && read(rows.as_bytes()).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_written_is_read_back(
            who in text(), name in text(), host in text(), is_prefixed: bool, allows: bool,
            operation in select(&OPERATIONS[..]), kind in select(&RESOURCE_TYPES[..]),
        ) {
            let mut acl = Acl::allow(who, operation, kind, name).host(host);
            (acl.is_prefixed, acl.allows) = (is_prefixed, allows);
            let written = write(std::slice::from_ref(&acl)).unwrap();
            prop_assert_eq!(read(&written), Ok(Lines::from([(acl, 2)])));
        }

        #[test]
        fn any_rows_are_read_or_refused(rows in "[a,;\"#%\r\n \u{feff}]{0,40}") {
            let outcome = read(format!("{HEADING}{rows}").as_bytes());
            prop_assert!(outcome.map_or_else(|faults| !faults.is_empty(), |acls| acls.is_empty()));
        }
    }
}
