//! AlterUserScramCredentials.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use skidway_metadata::MetadataDraft;
use skidway_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use skidway_protocol::messages::{
    AlterUserScramCredentialsRequest as AlterRequest,
    AlterUserScramCredentialsResponse as AlterResponse,
};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_security::Secret;
use skidway_security::scram::Hash;

use super::failure::Failure;
use super::fields::repeated;
use super::request::AdminRequest;
use crate::admin::{self, AdminContext};

/// One change to a user: a mechanism, and what to do with it.
type Edit<'a> = (i8, Box<dyn Fn(&mut MetadataDraft, Hash) -> Result<(), admin::AdminError> + 'a>);

impl AdminRequest for AlterRequest {
    const SERVED_VERSIONS: RangeInclusive<i16> = 0..=0;

    fn items(&self) -> usize {
        self.deletions.len() + self.upsertions.len()
    }

    fn decide(&self, cx: &mut AdminContext) -> Self::Response {
        // All of one user's changes are made, or none.
        respond(self, |edits| {
            if !repeated(edits.iter().map(|edit| edit.0)).is_empty() {
                return Err(duplicate_credential());
            }
            let apply = |draft: &mut MetadataDraft| {
                edits.iter().try_for_each(|(mechanism, edit)| {
                    let unknown = ResponseError::UnsupportedSaslMechanism;
                    let unknown = || Failure::new(unknown, "Unknown SCRAM mechanism");
                    Ok(edit(draft, Hash::from_wire(*mechanism).ok_or_else(unknown)?)?)
                })
            };
            apply(&mut MetadataDraft::new(cx.draft.image())).and_then(|()| apply(cx.draft))
        })
    }

    fn fail(&self, failure: &Failure) -> AlterResponse {
        respond(self, |_| Err(failure.clone()))
    }
}

/// The refusal of a request that names a credential twice.
pub fn duplicate_credential() -> Failure {
    let message = "A request may name a user's credential only once.";
    Failure::new(ResponseError::DuplicateResource, message)
}

fn respond(
    request: &AlterRequest,
    mut alter: impl FnMut(&[Edit]) -> Result<(), Failure>,
) -> AlterResponse {
    let mut users: BTreeMap<&StrBytes, Vec<Edit>> = BTreeMap::new();
    for it in &request.upsertions {
        let set = |draft: &mut MetadataDraft, hash| {
            let salted = Secret::new(&it.salted_password);
            admin::set_credential(draft, &it.name, hash, (&it.salt, it.iterations), &salted)
        };
        users.entry(&it.name).or_default().push((it.mechanism, Box::new(set)));
    }
    // Last, so that a user who changes from one mechanism to the other is never deleted.
    for it in &request.deletions {
        let delete =
            |draft: &mut MetadataDraft, hash| admin::delete_credential(draft, &it.name, hash);
        users.entry(&it.name).or_default().push((it.mechanism, Box::new(delete)));
    }
    let results = users.iter().map(|(&user, edits)| {
        let (code, message) = Failure::fields(alter(edits));
        AlterUserScramCredentialsResult::default()
            .with_user(user.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterResponse::default().with_results(results.collect())
}
