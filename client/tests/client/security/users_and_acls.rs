//! The administrator's calls for users and ACLs.

use skidway_client::admin::{Acl, NewUser, Operation, ResourceType};
use skidway_client::{Admin, ErrorKind, Login, Mechanism};

use super::{Port, alice, secured};
use crate::cluster::{fresh_name, is_skidway, shared};
use crate::{eventually, until};

#[tokio::test]
async fn a_users_password_is_set_replaced_and_deleted() {
    use Mechanism::{ScramSha256, ScramSha512};
    // Kafka's SCRAM takes only ASCII.
    let name = if is_skidway() { "b=o,b é" } else { "b=o,b" };
    let admin = secured().admin(Port::Open).build().unwrap();
    let credentials = async || {
        let users = admin.users().await.unwrap().into_iter();
        let credentials = users.filter(|it| it.name == name).flat_map(|it| it.credentials);
        Vec::from_iter(credentials.map(|it| (it.mechanism, it.iterations)))
    };
    let becomes = async |mechanism, password, refusal: Option<ErrorKind>| {
        let builder = secured().admin(Port::Sasl).login(Login::new(mechanism, name, password));
        let outcome = async || builder.clone().connect().await.err().map(|it| it.kind());
        until(async || outcome().await == refusal).await;
    };
    admin.set_user(&NewUser::new(name, "old")).await.unwrap();
    until(async || credentials().await == [(ScramSha256, 4096), (ScramSha512, 4096)]).await;
    becomes(ScramSha256, "old", None).await;

    let new = NewUser::new(name, "new").only(ScramSha512).iterations(5000);
    admin.set_user(&new).await.unwrap();
    until(async || credentials().await == [(ScramSha512, 5000)]).await;
    becomes(ScramSha512, "new", None).await;
    becomes(ScramSha256, "old", Some(ErrorKind::Unauthorized)).await;

    admin.delete_user(name).await.unwrap();
    until(async || credentials().await.is_empty()).await;
    assert_eq!(admin.delete_user(name).await.unwrap_err().kind(), ErrorKind::NotFound);
    for bad in [new.clone().iterations(1), new.only(Mechanism::Plain), NewUser::new(name, "")] {
        assert_eq!(admin.set_user(&bad).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[tokio::test]
async fn a_deleted_user_is_refused_when_the_session_ends() {
    let (admin, name) = (secured().admin(Port::Open).build().unwrap(), fresh_name());
    admin.set_user(&NewUser::new(&name, "a")).await.unwrap();
    let login = Login::new(Mechanism::ScramSha256, &name, "a");
    let builder = secured().admin(Port::Renewing).tls(secured().tls()).login(login);
    let user = eventually(async || builder.clone().connect().await.ok()).await;
    admin.delete_user(&name).await.unwrap();
    let error = eventually(async || user.topics().await.err()).await;
    assert_eq!((error.kind(), error.code()), (ErrorKind::Unauthorized, Some(58)));
}

#[tokio::test]
async fn acls_are_listed_enforced_and_deleted_one_by_one() {
    use ResourceType::{Group, Topic};
    let admin = secured().admin(Port::Open).build().unwrap();
    let user = secured().admin(Port::Sasl).login(alice(Mechanism::Plain));
    let (user, topic) = (user.build().unwrap(), secured().cluster.topic(1));
    let denial = Acl::deny("User:alice", Operation::Describe, Topic, &topic);
    let everyone = Acl::allow("User:*", Operation::All, Topic, &topic);
    let for_group = |number| {
        let acl = Acl::allow("User:x", Operation::Read, Group, format!("managed-{number}"));
        acl.prefixed().host("127.0.0.2")
    };
    let mut acls = vec![denial.clone(), everyone.clone()];
    acls.extend((0..120).map(for_group));
    acls.sort();
    admin.create_acls(acls.clone()).await.unwrap();
    admin.create_acls([denial.clone()]).await.unwrap();
    until(async || admin.acls().await.unwrap() == acls).await;
    let error = eventually(async || user.topic(&topic).await.err()).await;
    assert_eq!(error.kind(), ErrorKind::Unauthorized);

    let wider = Acl::allow("User:*", Operation::All, Topic, "*");
    let deleted = admin.delete_acls([wider, denial.clone(), everyone.prefixed()]).await;
    assert_eq!(deleted.unwrap(), [denial]);
    eventually(async || user.topic(&topic).await.ok()).await;
    assert_eq!(admin.delete_acls(acls).await.unwrap().len(), 121);

    let nameless = Acl::allow("User:x", Operation::Read, Topic, "");
    let error = admin.create_acls([nameless]).await.unwrap_err();
    assert!(error.to_string().contains("User:x") && !error.is_retriable(), "{error:?}");
    let unguarded = Admin::builder(&shared().bootstrap()).build().unwrap();
    assert_eq!(unguarded.acls().await.unwrap_err().kind(), ErrorKind::Unsupported);
}
