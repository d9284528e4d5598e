//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::ops::RangeInclusive;

use skidway_controller::api::{
    AdminRequest, Failure, distinct, duplicate_credential, repeated, text,
};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use skidway_protocol::messages::{
    AlterUserScramCredentialsRequest as AlterRequest,
    AlterUserScramCredentialsResponse as AlterResponse,
    DescribeUserScramCredentialsRequest as DescribeRequest,
    DescribeUserScramCredentialsResponse as DescribeResponse,
};
use skidway_security::acl::Operation::{Alter, Describe};

use super::access::{denied, require_cluster};
use super::forward::forward;
use crate::api::access::Resource::Cluster;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for DescribeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        Authorization::whole(access.check(Describe, Cluster), |code| {
            let message = denied(Cluster.denial()).message;
            let results = self.users.iter().flatten().map(|_| {
                DescribeUserScramCredentialsResult::default()
                    .with_error_code(code)
                    .with_error_message(message.clone())
            });
            let response = Self::Response::default().with_results(results.collect());
            response.with_error_code(code).with_error_message(message)
        })
    }

    async fn handle(call: &Call, request: Self) -> DescribeResponse {
        let image = call.shard.env.image();
        let mut users = Vec::from_iter(request.users.iter().flatten().map(|it| it.name.as_str()));
        if users.is_empty() {
            users.extend(image.users());
        }
        let twice = repeated(users.iter().copied());
        let results = distinct(&users, |user| user).map(|&user| {
            let found = match image.credentials(user) {
                _ if twice.contains(user) => Err(duplicate_credential()),
                [] => Err(Failure::new(
                    ResponseError::ResourceNotFound,
                    "Attempt to describe a user credential that does not exist",
                )),
                credentials => Ok(credentials),
            };
            let infos = found.iter().copied().flatten().map(|credential| {
                CredentialInfo::default()
                    .with_mechanism(credential.hash as i8)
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

impl Api for AlterRequest {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Alter, |failure| self.fail(&failure))
    }

    async fn handle(call: &Call, request: Self) -> AlterResponse {
        forward(call, &request, None).await
    }
}
