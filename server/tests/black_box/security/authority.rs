//! Certificates, made afresh for each test.

use std::net::{IpAddr, Ipv4Addr};

use base64::prelude::*;
use ring::rand::SystemRandom;
use ring::signature::{Ed25519KeyPair, KeyPair};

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
fn new_key() -> (Ed25519KeyPair, String) {
    let document = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).unwrap();
    let key = Ed25519KeyPair::from_pkcs8(document.as_ref()).unwrap();
    (key, pem("PRIVATE KEY", document.as_ref()))
}

pub(super) struct Authority(Ed25519KeyPair);

impl Authority {
    pub(super) fn new() -> Self {
        Self(new_key().0)
    }

    /// For a trust store.
    pub(super) fn certificate(&self) -> String {
        self.sign("authority", &self.0, Ipv4Addr::UNSPECIFIED)
    }

    /// A private key and a certificate for `CN=name` at `ip`.
    pub(super) fn issue(&self, name: &str, ip: IpAddr) -> String {
        let (IpAddr::V4(ip), (key, private)) = (ip, new_key()) else {
            panic!("nodes have IPv4 addresses");
        };
        private + &self.sign(name, &key, ip)
    }

    fn sign(&self, name: &str, key: &Ed25519KeyPair, ip: Ipv4Addr) -> String {
        let ed25519 = der(SEQUENCE, &[&der(6, &[&[0x2b, 0x65, 0x70]])]);
        let bits = |bytes: &[u8]| der(3, &[&[0], bytes]);
        let [from, until] =
            ["19900101", "99991231"].map(|day| der(0x18, &[day.as_ref(), b"000000Z"]));
        let addresses = der(4, &[&der(SEQUENCE, &[&der(0x87, &[&ip.octets()])])]);
        let other_names = der(SEQUENCE, &[&der(6, &[&[0x55, 0x1d, 17]]), &addresses]);
        let signed = der(
            SEQUENCE,
            &[
                &der(0xa0, &[&der(2, &[&[2]])]),
                &der(2, &[&[1]]),
                &ed25519,
                &common_name("authority"),
                &der(SEQUENCE, &[&from, &until]),
                &common_name(name),
                &der(SEQUENCE, &[&ed25519, &bits(key.public_key().as_ref())]),
                &der(0xa3, &[&der(SEQUENCE, &[&other_names])]),
            ],
        );
        let signature = bits(self.0.sign(&signed).as_ref());
        pem(
            "CERTIFICATE",
            &der(SEQUENCE, &[&signed, &ed25519, &signature]),
        )
    }
}
