//! Certificates and keys in PEM, as people save and join them. The broker reads its own with this.

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Why a text won't do. The parser's own errors are left out, since they may quote a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PemError {
    /// A section is cut off or damaged.
    #[error("the text is not valid PEM")]
    Malformed,
    /// No section is a certificate.
    #[error("found no certificate in PEM")]
    NoCertificate,
    /// No section is a private key.
    #[error("found no private key in PEM")]
    NoKey,
    /// The key needs a password.
    #[error("the private key is encrypted; `openssl pkey -in FILE` prints it without the password")]
    EncryptedKey,
}

/// Every certificate in `file`, in order. There is at least one.
pub fn certificates(file: &[u8]) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(tidy(file)?.as_bytes()).collect();
    match found.or(Err(PemError::Malformed))? {
        found if found.is_empty() => Err(PemError::NoCertificate),
        found => Ok(found),
    }
}

/// The first private key in `file`.
pub fn private_key(file: &[u8]) -> Result<PrivateKeyDer<'static>, PemError> {
    let text = tidy(file)?;
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(PemError::EncryptedKey);
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
        pem::Error::NoItemsFound => PemError::NoKey,
        _ => PemError::Malformed,
    })
}

/// The parser silently passes over a section unless its `-----BEGIN` starts a line. A byte-order
/// mark, an indent, or joining a file that lacks its last line end would each hide one.
fn tidy(file: &[u8]) -> Result<String, PemError> {
    // PEM is ASCII, which is also what this leaves of it in UTF-16.
    let ascii = file.iter().filter(|byte| (1..0x80).contains(*byte));
    let text = String::from_iter(ascii.copied().map(char::from));
    let text = text.replace("----------BEGIN ", "-----\n-----BEGIN ");
    let lines = Vec::from_iter(text.split(['\r', '\n']).map(str::trim));
    let count = |marker| lines.iter().filter(|line| line.starts_with(marker)).count();
    match count("-----BEGIN ") == count("-----END ") {
        true => Ok(lines.join("\n")),
        false => Err(PemError::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n";
    const FIRST: &str = "-----BEGIN CERTIFICATE-----\nAQEB\n-----END CERTIFICATE-----\n";
    const SECOND: &str = "-----BEGIN CERTIFICATE-----\nAgIC\n-----END CERTIFICATE-----\n";

    #[test]
    fn no_section_is_lost_to_the_way_its_file_was_saved_or_joined() {
        let parts = [FIRST, KEY, SECOND];
        let utf16 = format!("\u{feff}{}", parts.concat().replace('\n', "\r\n"));
        let files: [Vec<u8>; 5] = [
            parts.map(|it| format!("\u{feff}{it}")).concat().into(),
            parts.map(str::trim_end).concat().into(),
            parts.concat().replace('\n', "\t\r  ").into(),
            parts.join("subject=CN = Café\n").into(),
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for file in files {
            let found = certificates(&file).unwrap();
            assert_eq!(found, [vec![1; 3].into(), vec![2; 3].into()]);
            assert_eq!(private_key(&file).unwrap().secret_der(), [0; 3]);
        }
    }

    #[test]
    fn a_certificate_that_is_commented_out_stays_out() {
        let commented = String::from_iter(FIRST.lines().map(|line| format!("# {line}\n")));
        let found = certificates((commented + SECOND).as_bytes());
        assert_eq!(found, Ok(vec![vec![2; 3].into()]));
    }

    #[test]
    fn a_section_that_lost_part_of_its_first_line_is_refused() {
        let file = [&FIRST[1..], SECOND].concat();
        assert_eq!(certificates(file.as_bytes()), Err(PemError::Malformed));
    }
}
