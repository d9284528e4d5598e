//! An input is a certificate in DER, and a value of `ssl.principal.mapping.rules`.

use skidway_security::{PrincipalRules, subject_of};

use crate::parts;

fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let length = match u16::try_from(contents.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, long] => vec![0x81, long],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag], &length[..], contents].concat()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let pair =
        |kind: &[u8], tag, value: &[u8]| der(0x30, &[der(6, kind), der(tag, value)].concat());
    let name = pair(&[0x55, 4, 3], 0x0c, " Zoë,O=x".as_bytes());
    let unit = pair(&[0x55, 4, 11], 0x1e, b"\0o\0p\0s");
    let shop = pair(&[0x55, 4, 10], 0x13, &b"Shop".repeat(30));
    let mail = pair(&[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 1], 0x16, b"a@b");
    let subjects = [
        (vec![name.clone()], "DEFAULT"),
        (vec![shop, name.clone()], r"RULE:^CN=(.*?),O=(\w+)$/$1@$2/L"),
        (vec![mail, [name, unit].concat()], r"RULE:a\/b/\$/U, DEFAULT"),
    ];
    let seed = |(sets, rules): (Vec<Vec<u8>>, &str)| {
        let subject = Vec::from_iter(sets.iter().flat_map(|set| der(0x31, set)));
        let (algorithm, bits) = (der(0x30, &der(6, &[0x2b, 0x65, 0x70])), der(3, &[0]));
        let dates = der(0x30, &der(0x17, b"010909014640Z").repeat(2));
        let key = der(0x30, &[algorithm.clone(), bits.clone()].concat());
        let (serial, issuer, subject) = (der(2, &[1]), der(0x30, &[]), der(0x30, &subject));
        let fields = [serial, algorithm.clone(), issuer, dates, subject, key].concat();
        let whole = der(0x30, &[der(0x30, &fields), algorithm, bits].concat());
        parts::join([whole, rules.into()])
    };
    subjects.map(seed).into()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let mut parts = parts::split(input);
    let Some(subject) = parts.next().and_then(subject_of) else {
        return false;
    };
    // A value that looks like several attributes would let its holder pose as someone else.
    for attribute in without_escapes(&subject).split([',', '+']) {
        let is_one = attribute.is_empty() || attribute.matches('=').count() == 1;
        assert!(is_one && !attribute.contains('\0'), "{subject:?}");
    }
    let rules = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let rules = rules.parse::<PrincipalRules>().ok();
    let Some(principal) = rules.and_then(|rules| rules.apply(&subject)) else {
        return false;
    };
    assert!(principal.as_str().len() > "User:".len() || subject.is_empty());
    assert!(!principal.to_string().contains(char::is_control));
    true
}

fn without_escapes(subject: &str) -> String {
    let (mut plain, mut chars) = (String::new(), subject.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => _ = chars.next().expect("an escape is whole"),
            c => plain.push(c),
        }
    }
    plain
}
