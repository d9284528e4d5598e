//! An input is a byte that picks the hash, and SCRAM's four messages. The first is tried as PLAIN's too.

use std::sync::LazyLock;

use skidway_security::scram::{ClientFirstMessage, ClientLogin, Credential, Hash, Nonce};
use skidway_security::{LoginError, Plain, Secret};

use crate::parts;

const USER: &str = "a=b,c";
const CLIENT_NONCE: &Nonce = &[1; 24];
const SERVER_NONCE: &Nonce = &[2; 24];

/// For each hash, the messages of the one login that may succeed.
static GENUINE: LazyLock<[[Vec<u8>; 4]; 2]> = LazyLock::new(|| {
    Hash::ALL.map(|hash| {
        let (greeting, first) = ClientLogin::new(hash, USER, CLIENT_NONCE);
        let claim = ClientFirstMessage::parse(&first).unwrap();
        let (challenge, second) = claim.challenge(credential(hash), SERVER_NONCE);
        let task = greeting.read_challenge(&second).unwrap();
        let (_, third) = task.prove(&salted_password(hash));
        let fourth = challenge.verify(&third).unwrap();
        [first, second, third, fourth]
    })
});

/// Salting is slow, and parses nothing.
fn salted_password(hash: Hash) -> Secret {
    Secret::new(vec![9; hash.size()])
}

fn credential(hash: Hash) -> Credential {
    Credential::new(hash, b"salt", 4096, &salted_password(hash))
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let plain = Plain { user: USER.into(), password: Secret::new("pencil") };
    let scram = (0..).zip(GENUINE.iter().map(parts::join));
    let seeds = scram.chain([(0, plain.encode()), (0, b"y,a=u,n=u,r=x,e=1".into())]);
    seeds.map(|(hash, messages)| [vec![hash], messages].concat()).collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let Some((hash, messages)) = input.split_first() else {
        return false;
    };
    let number = usize::from(hash % 2);
    let (hash, genuine) = (Hash::ALL[number], &GENUINE[number]);
    let mut messages = parts::split(messages);
    let [first, second, third, fourth] = [(); 4].map(|()| messages.next().unwrap_or_default());

    let (greeting, _) = ClientLogin::new(hash, USER, CLIENT_NONCE);
    if let Ok(task) = greeting.read_challenge(second) {
        let (expectation, _) = task.prove(&salted_password(hash));
        // Extensions may follow the signature, as long as they are text.
        let text = str::from_utf8(fourth).unwrap_or_default();
        let signature = text.split(',').next().unwrap().as_bytes();
        let is_genuine = second == genuine[1] && signature == genuine[3];
        assert_eq!(expectation.verify(fourth).is_ok(), is_genuine);
    }
    if let Ok(plain) = Plain::parse(first) {
        assert_eq!(Plain::parse(&plain.encode()), Ok(plain));
        return true;
    }
    let Ok(claim) = ClientFirstMessage::parse(first) else {
        return false;
    };
    let (_, again) = ClientLogin::new(hash, &claim.user, CLIENT_NONCE);
    match ClientFirstMessage::parse(&again) {
        Ok(same) => assert_eq!(same.user, claim.user),
        // A longer nonce can take it past the limit on a message.
        Err(error) => {
            assert!(again.len() > first.len() && error == LoginError::Malformed("length"))
        }
    }
    let (challenge, _) = claim.challenge(credential(hash), SERVER_NONCE);
    let is_genuine = first == genuine[0] && third == genuine[2];
    assert_eq!(challenge.verify(third).is_ok(), is_genuine);
    true
}
