//! What a reply says of one change.

use std::collections::{BTreeMap, VecDeque};

use skidway_protocol::{ResponseError, StrBytes};

/// What came of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Succeeded,
    /// It may have been made, or may yet be.
    Unknown,
    Refused,
    /// By the ACLs.
    Denied,
}

impl Outcome {
    pub(super) fn of(code: i16) -> Self {
        use ResponseError::*;
        match ResponseError::try_from_code(code) {
            None => Self::Succeeded,
            Some(RequestTimedOut | CoordinatorNotAvailable | UnknownServerError) => Self::Unknown,
            Some(
                TopicAuthorizationFailed
                | GroupAuthorizationFailed
                | ClusterAuthorizationFailed
                | TransactionalIdAuthorizationFailed,
            ) => Self::Denied,
            Some(_) => Self::Refused,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Unknown => "unknown",
            Self::Refused => "refused",
            Self::Denied => "denied",
        }
    }
}

/// An error code, which may be 0, and its message.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Answer {
    pub(super) code: i16,
    pub(super) message: Option<StrBytes>,
}

impl Answer {
    pub(super) fn new(code: i16, message: &Option<StrBytes>) -> Self {
        Self { code, message: message.clone().filter(|it| code != 0 && !it.is_empty()) }
    }

    pub(super) fn bare(code: i16) -> Self {
        Self { code, message: None }
    }

    /// For a change of which the reply says nothing.
    pub(super) fn missing() -> Self {
        Self::bare(ResponseError::UnknownServerError.code())
    }

    /// For the code of a whole reply, which overrides its parts only if it is an error.
    pub(super) fn or(self, part: Self) -> Self {
        if self.code == 0 { part } else { self }
    }

    /// The error as Kafka spells it, such as `TOPIC_ALREADY_EXISTS`.
    pub(super) fn error_name(&self) -> Option<String> {
        let mut name = String::new();
        for letter in format!("{:?}", ResponseError::try_from_code(self.code)?).chars() {
            name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
            name.push(letter.to_ascii_uppercase());
        }
        Some(name)
    }
}

/// A reply's answers by what they are about, since authorization changes their order.
pub(super) struct Answers<K>(BTreeMap<K, VecDeque<Answer>>);

impl<K: Ord> FromIterator<(K, Answer)> for Answers<K> {
    fn from_iter<I: IntoIterator<Item = (K, Answer)>>(answers: I) -> Self {
        let mut by_key = BTreeMap::<K, VecDeque<_>>::new();
        for (key, answer) in answers {
            by_key.entry(key).or_default().push_back(answer);
        }
        Self(by_key)
    }
}

impl<K: Ord> Answers<K> {
    /// The next one about `key`. What is named twice gets an answer each time, or one for both: a
    /// refusal of the second must not hide that the first succeeded.
    pub(super) fn take(&mut self, key: K) -> Answer {
        let next = self.0.get_mut(&key).and_then(|answers| {
            if answers.len() > 1 { answers.pop_front() } else { answers.front().cloned() }
        });
        next.unwrap_or_else(Answer::missing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_named_twice_keeps_both_its_answers() {
        let answers = [("a", 0), ("b", 29), ("a", 1)].map(|(key, code)| (key, Answer::bare(code)));
        let mut answers = Answers::from_iter(answers);
        let outcomes = ["a", "a", "b", "b", "c"].map(|key| Outcome::of(answers.take(key).code));
        let expected = ["succeeded", "refused", "denied", "denied", "unknown"];
        assert_eq!(outcomes.map(Outcome::name), expected);
    }

    #[test]
    fn errors_have_kafkas_names() {
        assert_eq!(Answer::bare(36).error_name().unwrap(), "TOPIC_ALREADY_EXISTS");
        assert_eq!(Answer::bare(0).error_name(), None);
    }
}
