//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use skidway_controller::{Controller, admin};
use skidway_metadata::Draft;
use skidway_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use skidway_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use skidway_protocol::messages::{
    AlterUserScramCredentialsRequest as AlterRequest,
    AlterUserScramCredentialsResponse as AlterResponse,
    DescribeUserScramCredentialsRequest as DescribeRequest,
    DescribeUserScramCredentialsResponse as DescribeResponse,
};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_security::Secret;
use skidway_security::scram::Hash;

use super::failure::Failure;
use super::fields::{distinct, repeated, text};
use super::forward::{Change, forward};
use crate::api::{Api, Call};

pub(super) struct DescribeUserScramCredentials;

impl Api for DescribeUserScramCredentials {
    type Request = DescribeRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(call: &Call, request: DescribeRequest) -> DescribeResponse {
        let image = call.shard.image();
        let mut users = Vec::from_iter(request.users.iter().flatten().map(|it| it.name.as_str()));
        if users.is_empty() {
            users.extend(image.users());
        }
        let twice = repeated(users.iter().copied());
        let results = distinct(&users, |user| user).map(|&user| {
            let found = match image.credentials(user) {
                _ if twice.contains(user) => Err(duplicate()),
                [] => Err(Failure::new(
                    ResponseError::ResourceNotFound,
                    "Attempt to describe a user credential that does not exist",
                )),
                credentials => Ok(credentials),
            };
            let infos = found.iter().copied().flatten().map(|credential| {
                (CredentialInfo::default().with_mechanism(credential.hash as i8))
                    .with_iterations(credential.iterations as i32)
            });
            let result = DescribeUserScramCredentialsResult::default()
                .with_user(text(user))
                .with_credential_infos(infos.collect());
            let (code, message) = Failure::fields(found);
            result.with_error_code(code).with_error_message(message)
        });
        DescribeResponse::default().with_results(results.collect())
    }
}

pub(super) struct AlterUserScramCredentials;

impl Api for AlterUserScramCredentials {
    type Request = AlterRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(call: &Call, request: AlterRequest) -> AlterResponse {
        forward::<Self>(call, &request, None).await
    }
}

/// One change to a user: a mechanism, and what to do with it.
type Edit<'a> = (
    i8,
    Box<dyn Fn(&mut Draft, Hash) -> Result<(), admin::Refused> + 'a>,
);

impl Change for AlterUserScramCredentials {
    fn items(request: &AlterRequest) -> usize {
        request.deletions.len() + request.upsertions.len()
    }

    fn decide(_: &mut Controller, draft: &mut Draft, request: &AlterRequest) -> AlterResponse {
        // All of one user's changes are made, or none.
        respond(request, |edits| {
            if !repeated(edits.iter().map(|edit| edit.0)).is_empty() {
                return Err(duplicate());
            }
            let apply = |draft: &mut Draft| {
                edits.iter().try_for_each(|(mechanism, edit)| {
                    let unknown = ResponseError::UnsupportedSaslMechanism;
                    let unknown = || Failure::new(unknown, "Unknown SCRAM mechanism");
                    Ok(edit(
                        draft,
                        Hash::from_wire(*mechanism).ok_or_else(unknown)?,
                    )?)
                })
            };
            apply(&mut Draft::new(draft.image())).and_then(|()| apply(draft))
        })
    }

    fn fail(request: &AlterRequest, failure: &Failure) -> AlterResponse {
        respond(request, |_| Err(failure.clone()))
    }
}

fn duplicate() -> Failure {
    let message = "A request may name a user's credential only once.";
    Failure::new(ResponseError::DuplicateResource, message)
}

fn respond(
    request: &AlterRequest,
    mut alter: impl FnMut(&[Edit]) -> Result<(), Failure>,
) -> AlterResponse {
    let mut users: BTreeMap<&StrBytes, Vec<Edit>> = BTreeMap::new();
    for it in &request.upsertions {
        let set = |draft: &mut Draft, hash| {
            let salted = Secret::new(&it.salted_password);
            admin::set_credential(draft, &it.name, hash, (&it.salt, it.iterations), &salted)
        };
        (users.entry(&it.name).or_default()).push((it.mechanism, Box::new(set)));
    }
    // Last, so that a user who changes from one mechanism to the other is never deleted.
    for it in &request.deletions {
        let delete = |draft: &mut Draft, hash| admin::delete_credential(draft, &it.name, hash);
        (users.entry(&it.name).or_default()).push((it.mechanism, Box::new(delete)));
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
