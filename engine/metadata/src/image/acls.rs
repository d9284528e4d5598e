//! The cluster's ACLs, arranged so that a check looks only at those that cover its resource.

use std::ops::Bound;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use skidway_security::acl::{
    Acl, Caller, Filter, Operation, Pattern, PatternType, Permission, ResourceType, Rule, WILDCARD,
};

type RulesByName = OrdMap<Arc<str>, OrdSet<Rule>>;

/// A set of ACLs. A clone costs next to nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls {
    patterns: OrdMap<(ResourceType, PatternType), RulesByName>,
    count: usize,
}

impl Acls {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether any may have been added or removed since `earlier`. It takes no search.
    pub fn changed_since(&self, earlier: &Self) -> bool {
        !self.patterns.ptr_eq(&earlier.patterns)
    }

    /// Whether `acl` is one of them.
    pub fn contains(&self, Acl { pattern, rule }: &Acl) -> bool {
        let names = self.patterns.get(&(pattern.resource, pattern.kind));
        names.and_then(|names| names.get(&pattern.name)).is_some_and(|it| it.contains(rule))
    }

    /// All of them, with those of one pattern together.
    pub fn iter(&self) -> impl Iterator<Item = Acl> {
        self.matching(Filter::default())
    }

    /// Those that `filter` chooses. It looks through them all unless the filter is
    /// [narrow](Filter::is_narrow).
    pub fn matching<'a>(&'a self, filter: Filter<'a>) -> impl Iterator<Item = Acl> {
        let bounds = match filter.name.filter(|_| filter.is_narrow()) {
            Some(name) => (Bound::Included(name), Bound::Included(name)),
            None => (Bound::Unbounded, Bound::Unbounded),
        };
        let candidates = self.patterns.iter().flat_map(move |(&(resource, kind), names)| {
            names.range::<_, str>(bounds).flat_map(move |(name, rules)| {
                rules.iter().cloned().map(move |rule| {
                    let pattern = Pattern { resource, kind, name: Arc::clone(name) };
                    Acl { pattern, rule }
                })
            })
        });
        candidates.filter(move |acl| filter.matches(acl))
    }

    /// Whether `caller` may do `operation` to a resource, or `None` if no ACL covers it at all.
    pub fn decision(
        &self,
        caller: &Caller,
        operation: Operation,
        resource: ResourceType,
        name: &str,
    ) -> Option<bool> {
        let mut decision = None;
        for rule in self.covering(resource, name).flatten() {
            match (rule.applies(caller, operation), rule.permission) {
                (true, Permission::Deny) => return Some(false),
                (true, Permission::Allow) => decision = Some(true),
                (false, _) => decision = decision.or(Some(false)),
            }
        }
        decision
    }

    /// Whether some ACL lets `caller` do `operation` to some resource of a type.
    pub fn allow_any(&self, caller: &Caller, operation: Operation, resource: ResourceType) -> bool {
        PatternType::ALL.iter().copied().any(|kind| {
            let mut names = self.patterns.get(&(resource, kind)).into_iter().flatten();
            names.any(|(name, rules)| {
                // No resource that a client names is called this, so only prefixes deny it.
                let example = match kind {
                    PatternType::Literal => name.to_string(),
                    PatternType::Prefixed => format!("{name}\0"),
                };
                rules.iter().any(|rule| rule.applies(caller, operation))
                    && self.decision(caller, operation, resource, &example) == Some(true)
            })
        })
    }

    pub(super) fn set(&mut self, acl: &Acl, present: bool) {
        if self.contains(acl) == present {
            return;
        }
        let Acl { pattern, rule } = acl;
        let key = (pattern.resource, pattern.kind);
        let names = self.patterns.entry(key).or_default();
        let rules = names.entry(Arc::clone(&pattern.name)).or_default();
        if present {
            rules.insert(rule.clone());
            self.count += 1;
            return;
        }
        rules.remove(rule);
        self.count -= 1;
        if rules.is_empty() {
            names.remove(&pattern.name);
        }
        if names.is_empty() {
            self.patterns.remove(&key);
        }
    }

    fn covering<'a>(
        &'a self,
        resource: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a OrdSet<Rule>> {
        let literal = self.patterns.get(&(resource, PatternType::Literal));
        let whole = [name, WILDCARD].map(|name| literal?.get(name));
        let prefixed = self.patterns.get(&(resource, PatternType::Prefixed));
        let by_prefix = prefixed.map(|names| prefixes(names, name));
        whole.into_iter().flatten().chain(by_prefix.into_iter().flatten())
    }
}

/// The rules under each key that `rest` starts with. The last key up to `rest` is either such a
/// prefix, or shares with `rest` a start that any prefix must lie within.
fn prefixes<'a>(
    names: &'a RulesByName,
    mut rest: &'a str,
) -> impl Iterator<Item = &'a OrdSet<Rule>> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let (key, rules) = names.get_prev(rest)?;
            let pairs = key.bytes().zip(rest.bytes());
            let shared = pairs.take_while(|(one, other)| one == other).count();
            if shared == key.len() {
                rest = &rest[..rest.floor_char_boundary(shared.saturating_sub(1))];
                return Some(rules);
            }
            rest = &rest[..rest.floor_char_boundary(shared)];
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;
    use skidway_security::Principal;

    use super::*;
    use crate::{Image, MetadataRecord};

    fn alice() -> Caller {
        Caller { principal: Principal::user("alice"), ip: [10, 0, 0, 1].into() }
    }

    /// Of topics. A name that ends in a dot is a prefix, less the dot.
    fn acl(permission: Permission, operation: Operation, name: &str) -> Acl {
        let prefix = name.strip_suffix('.');
        let pattern = Pattern {
            resource: ResourceType::Topic,
            kind: prefix.map_or(PatternType::Literal, |_| PatternType::Prefixed),
            name: prefix.unwrap_or(name).into(),
        };
        let rule = Rule {
            principal: "User:alice".into(),
            host: "::ffff:10.0.0.1".into(),
            operation,
            permission,
        };
        Acl { pattern, rule }
    }

    fn acls(all: &[Acl]) -> Acls {
        let mut acls = Acls::default();
        all.iter().for_each(|acl| acls.set(acl, true));
        acls
    }

    #[test]
    fn an_allowance_implies_describing_but_a_denial_does_not() {
        use {Operation::*, Permission::*};
        let acls = acls(&[acl(Allow, Read, "a."), acl(Deny, Read, "ab")]);
        let may =
            |caller, operation, name| acls.decision(caller, operation, ResourceType::Topic, name);
        let (alice, mut elsewhere, mut bob) = (alice(), alice(), alice());
        (elsewhere.ip, bob.principal) = ([10, 0, 0, 2].into(), Principal::user("bob"));
        assert_eq!(may(&alice, Read, "abc"), Some(true));
        assert_eq!(may(&alice, Read, "ab"), Some(false));
        assert_eq!(may(&alice, Describe, "ab"), Some(true));
        assert_eq!(may(&alice, Write, "abc"), Some(false));
        assert_eq!(may(&alice, Read, "b"), None);
        assert_eq!(may(&elsewhere, Read, "abc"), Some(false));
        assert_eq!(may(&bob, Read, "abc"), Some(false));
    }

    #[test]
    fn an_allowance_that_denials_cover_wholly_allows_nothing() {
        for (allowed, denied, expected) in [
            ("a.", "a", true),
            ("*", "a.", true),
            ("ab.", "a.", false),
            ("a", "a", false),
            ("a.", "*", false),
        ] {
            let write = |permission, name| acl(permission, Operation::Write, name);
            let acls = acls(&[write(Permission::Allow, allowed), write(Permission::Deny, denied)]);
            let any = acls.allow_any(&alice(), Operation::Write, ResourceType::Topic);
            assert_eq!(any, expected, "{allowed} but not {denied}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(500) })]

        #[test]
        fn the_index_and_its_snapshot_agree_with_a_plain_list(
            changes in prop::collection::vec(
                (select(Permission::ALL), r"[aéè]{1,3}\.?|\*", prop::bool::weighted(0.7)),
                0..20,
            ),
            name in "[aéè]{0,4}",
        ) {
            let (mut image, mut list) = (Image::default(), BTreeSet::new());
            for (permission, name, present) in changes {
                let acl = acl(permission, Operation::All, &name);
                list.remove(&acl);
                list.extend(present.then(|| acl.clone()));
                image.apply(&MetadataRecord::AclSet { acl, present });
            }
            let covering = list.iter().filter(|acl| acl.pattern.covers(&name));
            let expected = covering.map(|acl| acl.rule.permission == Permission::Allow).min();
            let decision = image.acls().decision(&alice(), Operation::Read, ResourceType::Topic, &name);
            prop_assert_eq!(decision, expected);
            let named = Filter { name: Some(&name), ..Filter::default() };
            let expected = list.iter().filter(|acl| *acl.pattern.name == *name).cloned();
            prop_assert_eq!(BTreeSet::from_iter(image.acls().matching(named)), expected.collect());
            prop_assert_eq!(image.acls().count(), list.len());
            prop_assert_eq!(BTreeSet::from_iter(image.acls().iter()), list);
            prop_assert_eq!(Image::decode(&image.encode()).unwrap(), image);
        }
    }
}
