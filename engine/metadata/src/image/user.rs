//! A user who logs in with a password.

use std::sync::Arc;

use skidway_security::scram::Credential;

/// A user in one image.
#[derive(Clone, Debug)]
pub struct User {
    /// The same allocation from the user's creation, or from the last snapshot, to its deletion.
    pub(super) name: Arc<str>,
    pub(super) credentials: Arc<[Credential]>,
}

impl User {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is the `earlier` user, perhaps with another password, rather than a new one of
    /// that name. Across a snapshot, only a credential that both have can show that.
    pub fn is_same_as(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&self.name, &earlier.name)
            || self.credentials.iter().any(|it| earlier.credentials.contains(it))
    }
}

#[cfg(test)]
mod tests {
    use skidway_security::Secret;
    use skidway_security::scram::Hash::Sha256;

    use super::*;
    use crate::{Image, MetadataRecord};

    fn set_password(image: &mut Image, password: &str) -> User {
        image.apply(&MetadataRecord::CredentialSet {
            user: "alice".into(),
            credential: Credential::new(Sha256, b"salt", 4096, &Secret::new(password)),
        });
        image.user("alice").unwrap()
    }

    #[test]
    fn a_user_outlasts_a_new_password_and_a_snapshot_but_not_its_deletion() {
        let mut image = Image::default();
        let first = set_password(&mut image, "first");
        let rotated = set_password(&mut image, "second");
        assert!(rotated.is_same_as(&first));

        let mut image = Image::decode(&image.encode()).unwrap();
        let restored = image.user("alice").unwrap();
        assert!(restored.is_same_as(&rotated));

        let (user, hash) = ("alice".into(), Sha256);
        image.apply(&MetadataRecord::CredentialDeleted { user, hash });
        assert!(!set_password(&mut image, "third").is_same_as(&restored));
    }
}
