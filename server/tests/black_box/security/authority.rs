//! Certificates, made afresh for each test. The client's tests use them too, also with Kafka, which
//! reads no Ed25519 key.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::*;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as P256, EcdsaKeyPair, KeyPair};

const SEQUENCE: u8 = 0x30;

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let length = match u16::try_from(contents.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, byte] => vec![0x81, byte],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag], &length[..], &contents].concat()
}

fn pem(label: &str, der: &[u8]) -> String {
    let text = BASE64_STANDARD.encode(der);
    format!("-----BEGIN {label}-----\n{text}\n-----END {label}-----\n")
}

fn common_name(name: &str) -> Vec<u8> {
    let (kind, value) = (der(6, &[&[0x55, 4, 3]]), der(0x0c, &[name.as_bytes()]));
    der(SEQUENCE, &[&der(0x31, &[&der(SEQUENCE, &[&kind, &value])])])
}

/// A new key, and the same in PEM.
fn new_key() -> (EcdsaKeyPair, String) {
    let random = SystemRandom::new();
    let document = EcdsaKeyPair::generate_pkcs8(&P256, &random).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(&P256, document.as_ref(), &random).unwrap();
    (key, pem("PRIVATE KEY", document.as_ref()))
}

/// From 1990 to the end of 9999.
fn always() -> Range<SystemTime> {
    let after = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
    after(631_152_000)..after(253_402_214_400)
}

fn generalized_time(time: SystemTime) -> Vec<u8> {
    let text = humantime::format_rfc3339_seconds(time).to_string();
    der(0x18, &[text.replace(['-', 'T', ':'], "").as_bytes()])
}

pub(crate) struct Authority(EcdsaKeyPair);

impl Authority {
    pub(crate) fn new() -> Self {
        Self(new_key().0)
    }

    /// For a trust store.
    pub(crate) fn certificate(&self) -> String {
        self.sign(always(), "authority", &self.0, Ipv4Addr::UNSPECIFIED)
    }

    /// A private key and a certificate for `CN=name` at `ip`.
    pub(crate) fn issue(&self, name: &str, ip: IpAddr) -> String {
        self.issue_for(always(), name, ip)
    }

    /// The same, valid only for that `period`.
    pub(crate) fn issue_for(&self, period: Range<SystemTime>, name: &str, ip: IpAddr) -> String {
        let (IpAddr::V4(ip), (key, private)) = (ip, new_key()) else {
            panic!("nodes have IPv4 addresses");
        };
        private + &self.sign(period, name, &key, ip)
    }

    fn sign(
        &self,
        period: Range<SystemTime>,
        name: &str,
        key: &EcdsaKeyPair,
        ip: Ipv4Addr,
    ) -> String {
        let ansi = |rest: &[u8]| der(6, &[&[0x2a, 0x86, 0x48, 0xce, 0x3d], rest]);
        let ecdsa = der(SEQUENCE, &[&ansi(&[4, 3, 2])]);
        let p256 = der(SEQUENCE, &[&ansi(&[2, 1]), &ansi(&[3, 1, 7])]);
        let bits = |bytes: &[u8]| der(3, &[&[0], bytes]);
        let [from, until] = [period.start, period.end].map(generalized_time);
        let addresses = der(4, &[&der(SEQUENCE, &[&der(0x87, &[&ip.octets()])])]);
        let other_names = der(SEQUENCE, &[&der(6, &[&[0x55, 0x1d, 17]]), &addresses]);
        let may_sign = der(4, &[&der(SEQUENCE, &[&der(1, &[&[0xff]])])]);
        let extension = match name {
            "authority" => der(SEQUENCE, &[&der(6, &[&[0x55, 0x1d, 19]]), &may_sign]),
            _ => other_names,
        };
        let signed = der(
            SEQUENCE,
            &[
                &der(0xa0, &[&der(2, &[&[2]])]),
                &der(2, &[&[1]]),
                &ecdsa,
                &common_name("authority"),
                &der(SEQUENCE, &[&from, &until]),
                &common_name(name),
                &der(SEQUENCE, &[&p256, &bits(key.public_key().as_ref())]),
                &der(0xa3, &[&der(SEQUENCE, &[&extension])]),
            ],
        );
        let signature = bits(self.0.sign(&SystemRandom::new(), &signed).unwrap().as_ref());
        pem(
            "CERTIFICATE",
            &der(SEQUENCE, &[&signed, &ecdsa, &signature]),
        )
    }
}
