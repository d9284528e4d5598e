use base64::prelude::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use skidway_protocol::sasl::scram::{
    Challenge, ClientFirstMessage, ClientLogin, Credential, Derivation, Hash,
};
use skidway_protocol::sasl::{LoginError, Plain, Secret};

const SALT: &[u8] = b"salt";

/// Salting is slow, and no other step cares how a salted password was made.
fn salted(hash: Hash, password: u8) -> Secret {
    Secret::new(vec![password; hash.size()])
}

/// The server's state and the client's final message, when the right password is 1.
fn until_proof(hash: Hash, user: &str, password: u8) -> (Challenge, String) {
    let (greeting, first) = ClientLogin::new(hash, user, &[1; 24]);
    let credential = Credential::new(hash, SALT, 4096, &salted(hash, 1));
    let claim = ClientFirstMessage::parse(&first).unwrap();
    let (challenge, second) = claim.challenge(credential, &[2; 24]);
    let task = greeting.read_challenge(&second).unwrap();
    let (expectation, third) = task.prove(&salted(hash, password));
    if let Ok(last) = challenge.verify(&third) {
        assert_eq!(expectation.verify(&last), Ok(()));
        assert_eq!(expectation.verify(b"v=AAAA"), Err(LoginError::WrongServer));
    }
    (challenge, String::from_utf8(third).unwrap())
}

#[test]
fn a_derivation_in_steps_is_pbkdf2() {
    use ring::pbkdf2::{PBKDF2_HMAC_SHA256, PBKDF2_HMAC_SHA512, derive};
    for (hash, algorithm) in Hash::ALL.into_iter().zip([PBKDF2_HMAC_SHA256, PBKDF2_HMAC_SHA512]) {
        let mut expected = vec![0; hash.size()];
        let iterations = 100.try_into().unwrap();
        derive(algorithm, iterations, SALT, b"pencil", &mut expected);
        let mut derivation = Derivation::new(hash, &Secret::new("pencil"), SALT, 100);
        assert_eq!(derivation.advance(98), None);
        assert_eq!(derivation.advance(7).unwrap().expose(), expected);

        let credential = Credential::new(hash, SALT, 100, &Secret::new(expected));
        let tried = |password| credential.derive(&Secret::new(password)).finish();
        assert!(credential.matches(&tried("pencil")) && !credential.matches(&tried("pen")));
    }
}

#[test]
fn only_the_right_password_logs_in() {
    for hash in Hash::ALL {
        let (challenge, proof) = until_proof(hash, "a=b,c=2C", 1);
        assert_eq!(challenge.user, "a=b,c=2C");
        challenge.verify(proof.as_bytes()).unwrap();
        let (challenge, proof) = until_proof(hash, "alice", 2);
        let refused = Err(LoginError::WrongCredentials);
        assert_eq!(challenge.verify(proof.as_bytes()), refused);
    }
}

#[test]
fn a_proof_is_good_for_one_login() {
    let (earlier, proof) = until_proof(Hash::Sha256, "alice", 1);
    let (_, first) = ClientLogin::new(Hash::Sha256, "alice", &[1; 24]);
    let claim = ClientFirstMessage::parse(&first).unwrap();
    let (challenge, _) = claim.challenge(earlier.credential, &[3; 24]);
    let refused = Err(LoginError::Malformed("nonce"));
    assert_eq!(challenge.verify(proof.as_bytes()), refused);
}

#[test]
fn a_first_message_may_have_extensions_but_no_other_identity() {
    let user =
        |message: &str| ClientFirstMessage::parse(message.as_bytes()).map(|claim| claim.user);
    for good in ["n,,n=a,r=x,tokenauth=no", "y,,n=a,r=x", "n,a=a,n=a,r=x"] {
        assert_eq!(user(good), Ok("a".into()));
    }
    assert_eq!(user("n,a=root,n=a,r=x"), Err(LoginError::OtherIdentity));
    let long = format!("n,,n=a,r={}", "x".repeat(3000));
    assert_eq!(user(&long), Err(LoginError::Malformed("length")));
    for bad in ["p=x,,n=a,r=x", "n,,m=1,n=a,r=x", "n,,n=a=,r=x", "n,,n=a"] {
        assert!(matches!(user(bad), Err(LoginError::Malformed(_))), "{bad}");
    }
}

#[test]
fn a_client_refuses_a_weak_or_replayed_challenge() {
    let ours = BASE64_STANDARD.encode([1; 24]);
    for (challenge, fault) in [
        (format!("r={ours}x,s=AA==,i=1"), "iteration count"),
        (format!("r={ours}x,s=AA==,i=999999999"), "iteration count"),
        (format!("r={ours},s=AA==,i=4096"), "nonce"),
        ("r=other,s=AA==,i=4096".into(), "nonce"),
    ] {
        let (greeting, _) = ClientLogin::new(Hash::Sha256, "alice", &[1; 24]);
        let read = greeting.read_challenge(challenge.as_bytes());
        assert_eq!(read.err(), Some(LoginError::Malformed(fault)));
    }
}

#[test]
fn plain_has_three_parts_and_hides_the_last() {
    let plain = Plain::parse(b"alice\0alice\0hunter2").unwrap();
    assert_eq!(plain.encode(), b"\0alice\0hunter2");
    assert!(format!("{plain:?}").ends_with("password: [hidden] }"));
    assert_eq!(Plain::parse(b"b\0a\0x"), Err(LoginError::OtherIdentity));
    for bad in [&b"a\0x"[..], b"\0\0x", b"\0a\0", b"\0a\0x\0", b"\0\xff\0x"] {
        assert!(matches!(Plain::parse(bad), Err(LoginError::Malformed(_))));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(500) })]

    #[test]
    fn any_name_reaches_the_server_as_it_is(user in "[=,23CD]{1,8}|.{1,8}") {
        prop_assert_eq!(until_proof(Hash::Sha256, &user, 1).0.user, user);
    }

    #[test]
    fn no_change_to_a_final_message_passes(at in 0..118_usize, cut in 0..3_usize, added in ".{0,2}") {
        let (challenge, proof) = until_proof(Hash::Sha256, "alice", 1);
        let mut changed = proof.clone();
        changed.replace_range(at..at + cut, &added);
        prop_assert_eq!(challenge.verify(changed.as_bytes()).is_ok(), changed == proof);
    }
}
