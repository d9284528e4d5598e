//! The ciphers that protect private keys in PEM.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use md5::{Digest, Md5};
use pkcs8::der::Decode;
use pkcs8::der::asn1::ObjectIdentifier;
use pkcs8::{EncryptedPrivateKeyInfoRef, SecretDocument};
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use pkcs12::pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams};
use sha1::Sha1;

use crate::StoreError::{self, KeyCipher, WrongKeyPassword};

/// `-v1 PBE-SHA1-3DES`, which Kafka's guides advise, and `-v1 PBE-MD5-DES`, OpenSSL's old default.
const SHA1_3DES: ObjectIdentifier = pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC;
const MD5_DES: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.5.3");

const MAX_ITERATIONS: i32 = 10_000_000;

/// From `ENCRYPTED PRIVATE KEY` to plain PKCS #8.
pub(crate) fn decrypt_pkcs8(der: &[u8], password: &str) -> Result<Vec<u8>, StoreError> {
    let info = EncryptedPrivateKeyInfo::from_der(der).or(Err(StoreError::Malformed("PEM")))?;
    let (algorithm, data) = (&info.encryption_algorithm, info.encrypted_data.as_bytes());
    if ![SHA1_3DES, MD5_DES].contains(&algorithm.oid) {
        let info = EncryptedPrivateKeyInfoRef::from_der(der).or(Err(KeyCipher))?;
        info.encryption_algorithm.pbes2().ok_or(KeyCipher)?;
        let key: SecretDocument = info.decrypt(password).or(Err(WrongKeyPassword))?;
        return Ok(key.as_bytes().into());
    }
    let parameters = algorithm.parameters.as_ref().and_then(|it| it.decode_as().ok());
    let parameters =
        parameters.filter(|it: &Pkcs12PbeParams| (1..=MAX_ITERATIONS).contains(&it.iterations));
    let Pkcs12PbeParams { salt, iterations } = parameters.ok_or(KeyCipher)?;
    if algorithm.oid == MD5_DES {
        let first = Md5::new_with_prefix(password).chain_update(salt.as_bytes()).finalize();
        let derived = (1..iterations).fold(first, |hash, _| Md5::digest(hash));
        return decrypt::<des::Des>(&derived[..8], &derived[8..], data);
    }
    let derive = |kind, length| {
        derive_key_utf8::<Sha1>(password, salt.as_bytes(), kind, iterations, length)
            .or(Err(WrongKeyPassword))
    };
    let (key, iv) = (derive(Pkcs12KeyType::EncryptionKey, 24)?, derive(Pkcs12KeyType::Iv, 8)?);
    decrypt::<des::TdesEde3>(&key, &iv, data)
}

/// OpenSSL's own format, in which `dek_info` gives the cipher and, in hex, its initial vector.
pub(crate) fn decrypt_traditional(
    dek_info: &str,
    data: &[u8],
    password: &str,
) -> Result<Vec<u8>, StoreError> {
    let (cipher, iv) = dek_info.trim().split_once(',').ok_or(KeyCipher)?;
    let iv = hex::decode(iv).or(Err(KeyCipher))?;
    let salt = iv.get(..8).ok_or(KeyCipher)?;
    let hash = |before: &[u8]| Md5::digest([before, password.as_bytes(), salt].concat());
    let key = [hash(&[]), hash(&hash(&[]))].concat();
    match cipher {
        "AES-128-CBC" => decrypt::<aes::Aes128>(&key[..16], &iv, data),
        "AES-192-CBC" => decrypt::<aes::Aes192>(&key[..24], &iv, data),
        "AES-256-CBC" => decrypt::<aes::Aes256>(&key, &iv, data),
        "DES-EDE3-CBC" => decrypt::<des::TdesEde3>(&key[..24], &iv, data),
        _ => Err(KeyCipher),
    }
}

fn decrypt<C: BlockCipherDecrypt + KeyInit>(
    key: &[u8],
    iv: &[u8],
    data: &[u8],
) -> Result<Vec<u8>, StoreError> {
    let cipher = cbc::Decryptor::<C>::new_from_slices(key, iv).or(Err(KeyCipher))?;
    let plain = cipher.decrypt_padded_vec::<Pkcs7>(data).ok();
    // One wrong password in 256 leaves valid padding.
    plain.filter(|it| crate::der::elements(it).is_some()).ok_or(WrongKeyPassword)
}
