//! Certificates and principal rules, through their public interface.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use skidway_security::{PrincipalRules, Validity, subject_of, validity_of};

const CN: &[u8] = &[0x55, 4, 3];
const ORGANIZATION: &[u8] = &[0x55, 4, 10];
const EMAIL: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 1];

fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let length = match u8::try_from(contents.len()).unwrap() {
        short @ ..0x80 => vec![short],
        long => vec![0x81, long],
    };
    [&[tag], &length[..], contents].concat()
}

/// One of version 1, with no key and no signature.
fn certificate(subject: &[(&[u8], &str)]) -> Vec<u8> {
    let part = |&(kind, value): &(&[u8], &str)| der(0x31, &attribute(kind, 0x0c, value.as_bytes()));
    with_fields(&[], &Vec::from_iter(subject.iter().flat_map(part)))
}

fn attribute(kind: &[u8], tag: u8, value: &[u8]) -> Vec<u8> {
    der(0x30, &[der(6, kind), der(tag, value)].concat())
}

fn with_fields(validity: &[u8], subject: &[u8]) -> Vec<u8> {
    let any_dates = der(0x17, b"010909014640Z").repeat(2);
    let validity = der(0x30, if validity.is_empty() { &any_dates } else { validity });
    let (algorithm, bits) = (der(0x30, &der(6, CN)), der(3, &[0]));
    let key = der(0x30, &[algorithm.clone(), bits.clone()].concat());
    let (serial, issuer, subject) = (der(2, &[1]), der(0x30, &[]), der(0x30, subject));
    let fields = [serial, algorithm.clone(), issuer, validity, subject, key].concat();
    der(0x30, &[der(0x30, &fields), algorithm, bits].concat())
}

#[test]
fn the_attributes_of_one_part_keep_their_order_in_any_type_of_string() {
    let attributes = [
        attribute(ORGANIZATION, 0x1e, b"\0o\0p\0s"),
        attribute(CN, 0x13, b"a"),
        attribute(CN, 0x14, b"\xe9"),
        attribute(CN, 0x1c, b"\0\0\0a"),
        attribute(&[0x69, 0x90, 0x80, 0x80, 0x80, 0], 0x0c, b"a"),
    ];
    let subject = subject_of(&with_fields(&[], &der(0x31, &attributes.concat())));
    let expected = "O=ops+CN=a+CN=#1401e9+CN=#1c0400000061+2.25.4294967296=#0c0161";
    assert_eq!(subject.unwrap(), expected);
}

#[test]
fn dates_are_read_in_both_forms() {
    let dates = |from: Vec<u8>, until| validity_of(&with_fields(&[from, until].concat(), &[]));
    let (short, long) = (der(0x17, b"010909014640Z"), der(0x18, b"20650124052000Z"));
    let expected = Validity { not_before: 1_000_000_000, not_after: 3_000_000_000 };
    assert_eq!(dates(short.clone(), long.clone()), Some(expected));
    let always = dates(der(0x18, b"00010101000000Z"), long);
    assert_eq!(always.unwrap().not_before, 0);
    assert_eq!(dates(short, der(0x18, b"soon")), None);
}

#[test]
fn a_subject_is_spelled_as_in_java() {
    for (subject, expected) in [
        (&[(ORGANIZATION, "Shop"), (CN, "é")][..], "CN=é,O=Shop"),
        (&[(CN, "a,O=Shop")], r"CN=a\,O\=Shop"),
        (&[(CN, " a b\0 ")], r"CN=\ a b\00\ "),
        (&[(EMAIL, "a@b")], "1.2.840.113549.1.9.1=#0c03614062"),
    ] {
        assert_eq!(subject_of(&certificate(subject)).unwrap(), expected);
    }
}

#[test]
fn the_first_rule_that_matches_the_whole_subject_names_the_user() {
    let rules = r"RULE:CN=(.*?),OU=a\/b/$1x/U, RULE:^CN=([^,]*),O=(.*)$/$1@$2/L,RULE:CN=c/\$1/";
    let name = |rules: &str, subject| {
        let principal = rules.parse::<PrincipalRules>().unwrap().apply(subject);
        principal.map(|it| it.to_string())
    };
    assert_eq!(name(rules, "CN=bob,OU=a/b").unwrap(), "User:BOBX");
    assert_eq!(name(rules, "CN=Bob,O=Shop").unwrap(), "User:bob@shop");
    assert_eq!(name(rules, "CN=c").unwrap(), "User:$1");
    assert_eq!(name(rules, "CN=cd"), None);
    assert_eq!(name("DEFAULT", "").unwrap(), "User:");
    assert_eq!(name("RULE:CN=c//", "CN=c"), None);
    let with_default = name(&format!("{rules},DEFAULT"), "CN=cd");
    assert_eq!(with_default.unwrap(), "User:CN=cd");
    for bad in ["", "RULE:a/b", "RULE:a)|(b/c/", "DEFAULT DEFAULT", "DEFAULT,"] {
        assert!(bad.parse::<PrincipalRules>().is_err(), "{bad}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(500) })]

    #[test]
    fn two_subjects_never_share_a_spelling(one in r"[ ,=\\OaN]{0,5}", other in r"[ ,=\\OaN]{0,5}") {
        let split = subject_of(&certificate(&[(ORGANIZATION, &other), (CN, &one)]));
        let joined = subject_of(&certificate(&[(CN, &format!("{one},O={other}"))]));
        prop_assert!(split.is_some() && joined.is_some() && split != joined);
    }

    #[test]
    fn a_damaged_certificate_has_no_subject_or_another(at in 0..90_usize, byte: u8, end in 0..90_usize) {
        let mut damaged = certificate(&[(EMAIL, "a@b"), (CN, "alice")]);
        damaged[at] = byte;
        subject_of(&damaged);
        validity_of(&damaged);
        prop_assert_eq!(subject_of(&certificate(&[(EMAIL, "a@b"), (CN, "alice")])[..end]), None);
    }
}
