//! `acl export` and `acl apply`.

use serde_json::json;
use skidway_test_kit::Node;

use super::{skidway, skidway_at};
use crate::security::{PASSWORD, second_listener, with_acls, with_listener};

const HEADING: &str = "principal,permission,operation,resource_type,name,pattern,host\n";

fn file(rows: &[&str]) -> String {
    format!("{HEADING}{}\n", rows.join("\n"))
}

#[test]
fn a_file_of_acls_is_applied_whole_or_not_at_all_and_prunes_only_when_confirmed() {
    let node = with_acls(with_listener(Node::isolated(), "SASL_PLAINTEXT")).started();
    let admin = |line: &str| skidway(&node, line);
    assert_eq!(admin("acl export").text(), HEADING);
    for (who, name) in [("CN=a\\,b,O=\"c\"", "#1"), ("bob", " two\nlines "), ("é", "=1+1")] {
        admin("acl add --operation read").with(|it| it.args([who, "--group", name])).text();
    }
    let (listed, exported) = (admin("acl list").json(), admin("acl export").text());
    assert_eq!(exported.lines().count(), 4);
    let same = admin("acl apply - --prune").fed(&exported).text();
    assert_eq!(same, "Nothing needs to change.\n");

    let own = "alice,allow,alter,cluster,kafka-cluster,literal,*";
    for (row, fault) in [
        ("bob,allow,reed,topic,t,literal,*", "line 3: \"reed\" is no operation"),
        ("bob,deny,read,topic,t,literal,10.0.0.0/8", "line 3: it would deny nobody"),
    ] {
        admin("acl apply input").fed(file(&[own, row])).fails(2, &["input", fault]);
    }
    let pruning = admin("acl apply input --prune --dry-run").fed(file(&[own])).json();
    assert_eq!(
        (&pruning["removed"], &pruning["added"][0]["principal"]),
        (&listed, &json!("User:alice"))
    );
    admin("acl apply input --prune").fed(file(&[own])).fails(1, &["not confirmed", "--yes"]);
    assert_eq!(admin("acl list").json(), listed);
    let added = admin("acl apply input").fed(file(&[own])).text();
    assert!(added.ends_with("The cluster has 3 other ACLs, which --prune removes.\n"), "{added}");
    admin("acl apply input --prune --yes").fed(file(&[own])).text();
    assert_eq!(admin("acl export").text(), file(&[&format!("User:{own}")]));

    // Her own right goes last, so she gets to the end of a file that takes several requests.
    let alice = |line: &str| {
        let command = skidway_at(second_listener(&node), &format!("{line} --user alice"));
        command.with(|it| it.env("SKIDWAY_CLIENT_PASSWORD", PASSWORD))
    };
    let many =
        String::from_iter((0..250).map(|n| format!("bob,allow,read,topic,t{n},literal,*\n")));
    alice("acl apply input").fed(file(&[&many])).text();
    let warning = "you are User:alice, who would lose Alter on the cluster";
    alice("acl apply input --prune --dry-run").fed(&exported).fails(0, &[warning]);
    alice("acl apply input --prune --yes").fed(&exported).fails(0, &[warning]);
    assert_eq!(admin("acl list").json(), listed);
    alice("acl export").fails(1, &["error 31"]);
}

#[test]
fn fifty_thousand_acls_are_applied_and_exported() {
    let node = with_acls(Node::isolated()).started();
    let row = |n| format!("User:u{n:05},allow,read,topic,t{},prefixed,*\n", n % 1000);
    let all = format!("{HEADING}{}", String::from_iter((0..50_000).map(row)));
    let applied = skidway(&node, "acl apply input").fed(&all).text();
    assert!(applied.ends_with("Added 50,000 ACLs and removed 0.\n"), "{applied}");
    assert!(skidway(&node, "acl export").text() == all);
}
