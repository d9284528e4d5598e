//! Certificates and keys in PEM, as people save and join them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use skidway_text::TextFile;

use crate::StoreError;
use crate::encrypted_key::{decrypt_pkcs8, decrypt_traditional};
use crate::store::Chain;

const MALFORMED: StoreError = StoreError::Malformed("PEM");
const MIXED_ENCODINGS: StoreError = StoreError::Malformed("PEM text: save all of it as UTF-8");

/// What the dashes of a section look like if it was joined to a file in another encoding. The parser
/// would skip that section, and its certificate would be missing with no error.
const MISREAD_DASHES: [&str; 3] = ["-\0-\0", "\u{2d2d}\u{2d2d}", "\u{2d00}\u{2d00}"];

/// Every certificate in `file`, in order. There is at least one.
pub(crate) fn certificates(file: &[u8]) -> Result<Chain, StoreError> {
    let (text, _) = without_encrypted_key(&tidy(file)?);
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    match found.or(Err(MALFORMED))? {
        found if found.is_empty() => Err(StoreError::NoCertificate),
        found => Ok(found),
    }
}

/// The first private key in `file`. The password is for one that is encrypted.
pub(crate) fn private_key(
    file: &[u8],
    password: &str,
) -> Result<PrivateKeyDer<'static>, StoreError> {
    let (text, encrypted) = without_encrypted_key(&tidy(file)?);
    let Some(section) = encrypted else {
        return PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
            pem::Error::NoItemsFound => StoreError::NoKey,
            _ => MALFORMED,
        });
    };
    if password.is_empty() {
        return Err(StoreError::NoKeyPassword);
    }
    let body = section.lines().filter(|line| !line.contains([':', '-']));
    let data = BASE64_STANDARD.decode(String::from_iter(body)).or(Err(MALFORMED))?;
    let key = match section.lines().find_map(|line| line.strip_prefix("DEK-Info:")) {
        Some(dek_info) => decrypt_traditional(dek_info, &data, password)?,
        None => decrypt_pkcs8(&data, password)?,
    };
    PrivateKeyDer::try_from(key).or(Err(StoreError::UnsupportedKey))
}

/// The parser knows neither kind of encrypted key, and fails at the headers of the older one.
fn without_encrypted_key(text: &str) -> (String, Option<String>) {
    let is_encrypted = |section: &&str| {
        section.starts_with("ENCRYPTED PRIVATE KEY") || section.contains("\nProc-Type: 4,ENCRYPTED")
    };
    let (encrypted, others): (Vec<_>, Vec<_>) = text.split("\n-----BEGIN ").partition(is_encrypted);
    let section = encrypted.first().and_then(|it| it.split("-----END ").next());
    (others.join("\n-----BEGIN "), section.map(String::from))
}

/// The parser silently passes over a section unless its `-----BEGIN` starts a line. A byte-order
/// mark, an indent, or joining a file that lacks its last line end would each hide one.
///
/// So would PEM in a setting's value, where the lines are joined with blanks or with nothing.
fn tidy(file: &[u8]) -> Result<String, StoreError> {
    let mut tidied = String::from("\n");
    // Invalid bytes do no harm between sections, and the parser refuses them inside one.
    for line in TextFile::decode(file).lines().map(|it| it.lossy.trim()) {
        if MISREAD_DASHES.iter().any(|dashes| line.contains(dashes)) {
            return Err(MIXED_ENCODINGS);
        }
        if line.starts_with('#') || !line.contains("-----") {
            tidied.extend([line, "\n"]);
            continue;
        }
        for (index, piece) in line.split("-----").enumerate() {
            if index % 2 == 1 {
                tidied.extend(["-----", piece, "-----\n"]);
            } else if !piece.trim().is_empty() {
                tidied.extend(piece.split_whitespace().chain(["\n"]));
            }
        }
    }
    let count = |marker| tidied.lines().filter(|line| line.starts_with(marker)).count();
    if count("-----BEGIN ") != count("-----END ") {
        return Err(MALFORMED);
    }
    Ok(tidied)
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
        let files: [Vec<u8>; 9] = [
            parts.map(|it| format!("\u{feff}{it}")).concat().into(),
            parts.map(str::trim_end).concat().into(),
            parts.concat().replace('\n', "\t\r  ").into(),
            parts.concat().replace('\n', " ").into(),
            parts.concat().replace('\n', "").into(),
            parts.join("subject=CN = Café\n").into(),
            parts.map(str::as_bytes).join(&b"subject=CN = Caf\xe9\n"[..]),
            parts.map(|it| format!("\u{feff}{}", it.trim_end())).concat().into(),
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for file in files {
            let found = certificates(&file).unwrap();
            assert_eq!(found, [vec![1; 3].into(), vec![2; 3].into()]);
            assert_eq!(private_key(&file, "").unwrap().secret_der(), [0; 3]);
        }
    }

    #[test]
    fn files_in_two_encodings_that_were_joined_are_refused() {
        let marked = format!("\u{feff}{FIRST}");
        let [little, big] = [u16::to_le_bytes, u16::to_be_bytes]
            .map(|order| Vec::from_iter(marked.encode_utf16().flat_map(order)));
        let narrow = SECOND.as_bytes();
        for parts in [[narrow, &little], [&little, narrow], [&little, &big]] {
            assert_eq!(certificates(&parts.concat()), Err(MIXED_ENCODINGS));
        }
    }

    #[test]
    fn an_invalid_byte_inside_a_section_is_refused() {
        let file = b"-----BEGIN CERTIFICATE-----\nAQ\xe9EB\n-----END CERTIFICATE-----\n";
        assert_eq!(certificates(file), Err(MALFORMED));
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
        assert_eq!(certificates(file.as_bytes()), Err(MALFORMED));
    }
}
