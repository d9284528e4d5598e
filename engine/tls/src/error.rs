//! Why a store or a certificate is refused, and how to fix it.

use rustls::CertificateError;

/// Why a file is invalid. The parsers' own errors are left out, since they may quote a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// It is cut off or damaged, in the format that is named.
    #[error("it is not valid {0}")]
    Malformed(&'static str),
    /// It has no certificate.
    #[error("found no certificate in PEM, PKCS #12 or JKS")]
    NoCertificate,
    /// It has no private key.
    #[error("found no private key in PEM, PKCS #12 or JKS")]
    NoKey,
    /// The store has a password, and none was given.
    #[error("the store needs a password")]
    NoPassword,
    /// The store's password is wrong.
    #[error("the store's password is wrong, or the file is damaged")]
    WrongPassword,
    /// The key has a password, and none was given.
    #[error("the private key is encrypted, and needs a password")]
    NoKeyPassword,
    /// The key's password is wrong.
    #[error("the private key's password is wrong")]
    WrongKeyPassword,
    /// The key is encrypted in a rare way.
    #[error(
        "the private key is encrypted with an unknown cipher: `openssl pkey -aes256 -in FILE` \
         prints it with a known one"
    )]
    KeyCipher,
    /// A PKCS #12 store is encoded or encrypted in a rare way.
    #[error(
        "it is damaged, or is a rare kind of PKCS #12 or no store at all: `keytool -importkeystore \
         -deststoretype PKCS12` writes a usual one, and `openssl pkcs12 -legacy -in FILE` prints it as PEM"
    )]
    RarePkcs12,
    /// It is in another of Java's formats.
    #[error("it is a JCEKS store: `keytool -importkeystore -deststoretype PKCS12` converts it")]
    Jceks,
    /// The key is of a kind that can't sign here.
    #[error(
        "the private key is damaged or of an unsupported kind. Make one that is RSA of 2048 to 4096 \
         bits, ECDSA on P-256 or P-384, or Ed25519; for keytool, add `-keyalg RSA`"
    )]
    UnsupportedKey,
    /// The certificate is for another key.
    #[error("the first certificate is not the private key's")]
    Mismatch,
}

impl StoreError {
    /// Whether the fault lies with the key, and not with its certificates.
    pub fn is_about_key(self) -> bool {
        use StoreError::{KeyCipher, NoKey, NoKeyPassword, UnsupportedKey, WrongKeyPassword};
        matches!(self, NoKey | NoKeyPassword | WrongKeyPassword | KeyCipher | UnsupportedKey)
    }
}

/// A reason to reject the other side's certificate that rustls has no variant for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct CertificateRejection(String);

pub(crate) fn rejection(reason: impl Into<String>) -> CertificateError {
    let rejection = std::sync::Arc::new(CertificateRejection(reason.into()));
    CertificateError::Other(rustls::OtherError(rejection))
}

pub(crate) fn from_webpki(error: webpki::Error) -> CertificateError {
    use webpki::Error::*;
    match error {
        CertExpired { time, not_after } => CertificateError::ExpiredContext { time, not_after },
        CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        UnknownIssuer => CertificateError::UnknownIssuer,
        InvalidSignatureForPublicKey => CertificateError::BadSignature,
        RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        UnsupportedCriticalExtension => CertificateError::UnhandledCriticalExtension,
        UnsupportedSignatureAlgorithmContext(_)
        | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => rejection(
            "it or its authority is signed with SHA-1, DSA, P-521 or another unsupported \
                 algorithm: sign it again with SHA-256 and an RSA, P-256, P-384 or Ed25519 key",
        ),
        CaUsedAsEndEntity => rejection(
            "it is a CA certificate whose key may sign only certificates: issue one from it",
        ),
        EndEntityUsedAsCa | UnsupportedCertVersion => rejection(NOT_AN_AUTHORITY),
        NameConstraintViolation => rejection(
            "its authority's name constraints exclude it, or are on names other than DNS \
                 names and IP addresses: issue it from another authority",
        ),
        other => rejection(format!("it is not a valid certificate ({other})")),
    }
}

pub(crate) const NOT_AN_AUTHORITY: &str = "it was signed by a certificate that is not a CA: \
    make that one again with basicConstraints=CA:TRUE, which for keytool is `-ext bc:c`";

/// What is wrong with the other side's certificate, as the end of a sentence.
pub fn describe_certificate_error(fault: &CertificateError) -> String {
    match fault {
        CertificateError::UnknownIssuer => "no authority that is trusted here has signed it".into(),
        CertificateError::BadSignature => {
            "no authority that is trusted here has signed it, or a key is RSA of under 2048 bits"
                .into()
        }
        CertificateError::InvalidPurpose => "its extended key usage is for the other end of a \
            connection: issue it with serverAuth and clientAuth"
            .into(),
        CertificateError::UnhandledCriticalExtension => {
            "it or its authority has an unknown critical extension: issue it without that".into()
        }
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            format!(
                "{fault}: connect to a name that it lists, or issue it with that subjectAltName"
            )
        }
        CertificateError::Other(other) => other.to_string(),
        fault => fault.to_string(),
    }
}
