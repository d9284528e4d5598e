//! Handshakes with the files in `samples`. The interop suite `certificates` also tries them with Kafka.
#![allow(clippy::disallowed_methods, reason = "the samples are files")]

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, Connection, Error, ServerConfig, ServerConnection};
use rustls::{SupportedProtocolVersion, version};
use skidway_tls::{
    ClientVerifier, Passwords, StoreError, Trust, describe_certificate_error, provider,
    read_identity,
};

fn sample(name: &str) -> Vec<u8> {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
    std::fs::read(samples.join(name)).unwrap()
}

/// A line of `cases.txt`.
#[derive(Debug)]
struct Case(Vec<&'static str>);

fn cases() -> impl Iterator<Item = Case> {
    let lines = include_str!("samples/cases.txt").lines();
    let word = |word| if word == "-" { "" } else { word };
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(move |line| Case(line.split_whitespace().map(word).collect()))
}

impl Case {
    fn identity_from(&self, file: &[u8]) -> Result<CertifiedKey, StoreError> {
        let (store, key) = (self.0[1], self.0[2]);
        read_identity(file, file, Passwords { store, key })
    }

    fn open(&self) -> Result<(CertifiedKey, Arc<Trust>), StoreError> {
        let trust = Trust::read(&sample(self.0[3]), self.0[4])?;
        Ok((self.identity_from(&sample(self.0[0]))?, Arc::new(trust)))
    }

    fn verdict(&self) -> String {
        self.0[6..].join(" ")
    }
}

fn accepted() -> impl Iterator<Item = Case> {
    cases().filter(|case| case.verdict() == "yes")
}

/// Each side presents `identity`, and has `trust`.
fn handshake(
    (identity, trust): (CertifiedKey, Arc<Trust>),
    version: &'static SupportedProtocolVersion,
) -> Result<(), Error> {
    let identity = Arc::new(SingleCertAndKey::from(identity));
    let client = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[version])?
        .dangerous()
        .with_custom_certificate_verifier(trust.clone())
        .with_client_cert_resolver(identity.clone());
    let server = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[version])?
        .with_client_cert_verifier(Arc::new(ClientVerifier { trust, is_required: true }))
        .with_cert_resolver(identity);
    let client = ClientConnection::new(client.into(), "localhost".try_into().unwrap())?;
    let mut ends: [Connection; 2] = [client.into(), ServerConnection::new(server.into())?.into()];
    while ends.iter().any(|end| end.is_handshaking()) {
        let mut flight = Vec::new();
        while ends[0].wants_write() {
            ends[0].write_tls(&mut flight).unwrap();
        }
        let mut rest = &flight[..];
        while !rest.is_empty() {
            ends[1].read_tls(&mut rest).unwrap();
            ends[1].process_new_packets()?;
        }
        ends.reverse();
    }
    Ok(())
}

/// Whether each end accepts `chain`: the client for `host`, and the server.
fn verdicts(trust: &Arc<Trust>, chain: &[CertificateDer], host: &str, year: u64) -> [bool; 2] {
    let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 31_556_952));
    let (own, others, host) = (&chain[0], &chain[1..], host.try_into().unwrap());
    let verifier = ClientVerifier { trust: Arc::clone(trust), is_required: true };
    [
        trust.verify_server_cert(own, others, &host, &[], now).is_ok(),
        verifier.verify_client_cert(own, others, now).is_ok(),
    ]
}

#[test]
fn each_sample_connects_or_is_refused_with_advice() {
    for case in cases() {
        for version in [&version::TLS12, &version::TLS13] {
            let outcome = match case.open().map(|stores| handshake(stores, version)) {
                Ok(Ok(())) => "yes".into(),
                Ok(Err(Error::InvalidCertificate(fault))) => describe_certificate_error(&fault),
                Ok(Err(other)) => other.to_string(),
                Err(error) => error.to_string(),
            };
            assert!(outcome.contains(&case.verdict()), "{case:?}: {outcome}");
        }
    }
}

#[test]
fn dates_and_host_names_count_for_every_kind_of_certificate() {
    for case in accepted() {
        let (identity, trust) = case.open().unwrap();
        let check = |host, year| verdicts(&trust, &identity.cert, host, year);
        assert_eq!(check("LocalHost.", 2050), [true, true], "{case:?}");
        for host in ["localhost.example.com", "127.0.0.1"] {
            assert_eq!(check(host, 2050), [false, true], "{case:?}");
        }
        for year in [2000, 2200] {
            assert_eq!(check("localhost", year), [false, false], "{case:?}");
        }
    }
}

/// This includes the parts that normalization rewrites, such as the version or an extension.
#[test]
fn no_byte_of_a_certificate_or_of_its_authority_can_be_changed() {
    let rewritten = ["v1.pem", "ca-true.pem", "any-usage.pem", "chain.pem"];
    for case in accepted().filter(|it| rewritten.contains(&it.0[0]) && it.0[3] == "ca.crt") {
        let (identity, trust) = case.open().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for (index, certificate) in identity.cert.iter().enumerate() {
            for at in 0..certificate.len() {
                let (mut chain, mut changed) = (identity.cert.clone(), certificate.to_vec());
                changed[at] ^= 1 << rng.u8(..8);
                chain[index] = changed.into();
                let taken = verdicts(&trust, &chain, "localhost", 2050);
                assert_eq!(taken, [false, false], "{case:?}: byte {at} of {index}");
            }
        }
    }
}

#[test]
fn only_the_holder_of_the_key_can_present_a_certificate() {
    let open = |name| accepted().find(|it| it.0[0] == name).unwrap().open().unwrap();
    for version in [&version::TLS12, &version::TLS13] {
        let ((stolen, trust), (own, _)) = (open("chain.pem"), open("leaf.pem"));
        let impostor = CertifiedKey::new(stolen.cert, own.key);
        assert!(handshake((impostor, trust), version).is_err());
    }
}

#[test]
fn a_store_that_is_cut_or_damaged_is_refused_or_read_without_a_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for case in accepted() {
        let (whole, trusted) = (sample(case.0[0]), sample(case.0[3]));
        for _ in 0..6 {
            let cut = &whole[..rng.usize(..whole.len() / 2)];
            assert!(case.identity_from(cut).is_err(), "{case:?}");
            let (mut keys, mut trusted) = (whole.clone(), trusted.clone());
            keys[rng.usize(..whole.len())] = rng.u8(..);
            *rng.choice(trusted.iter_mut()).unwrap() = rng.u8(..);
            drop((case.identity_from(&keys), Trust::read(&trusted, case.0[4])));
        }
    }
}
