//! The lists that go with one watch which began without a list.
//!
//! Such a watch brings every change to its kind, and a lookup brings what was there already, a namespace or a few
//! Services at a time. Either can be ahead of the other, so an object's version decides between them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::messages::{Effect, Lookup};
use crate::{
    api::is_namespace,
    snapshot::{object::Object, store::Scope},
    webhook::{Name, Resource},
};

/// For each kind, besides a search of the whole cluster.
const AT_ONCE: usize = 3;
/// Up to this many Services of a namespace are asked for by name, since it may hold thousands of others.
const BY_NAME: usize = 8;
/// Keeps a label selector short.
const MOST_SERVICES: usize = 100;

#[derive(Default)]
pub struct Lookups {
    /// Here and below, the keys of `Interest::keys`.
    queued: BTreeSet<Name>,
    /// Those that have not been looked up since they became of interest.
    unknown: BTreeSet<Name>,
    /// Those that have not been since the watch began; absent until they are queued.
    owed: Option<BTreeSet<Name>>,
    under_way: BTreeMap<u64, UnderWay>,
    serial: u64,
    /// The versions that lookups have stored, until the watch is past them all.
    ahead: BTreeMap<Name, u64>,
    furthest: u64,
}

struct UnderWay {
    scope: Scope,
    /// What has been stored or deleted since it was sent, with the version.
    seen: BTreeMap<Name, u64>,
}

impl Lookups {
    pub fn want(&mut self, key: Name) {
        if could_exist(&key) {
            self.unknown.insert(key.clone());
            self.queued.insert(key);
        }
    }

    pub fn knows(&self, service: &Name) -> bool {
        !self.unknown.contains(service) && !self.unknown.contains(&Name::new(&service.namespace, ""))
    }

    pub fn knows_all(&self) -> bool {
        self.unknown.is_empty()
    }

    pub fn has_begun(&self) -> bool {
        self.owed.is_some()
    }

    /// Call it once the watch stands.
    pub fn begin(&mut self, mut keys: BTreeSet<Name>) {
        keys.retain(could_exist);
        self.unknown.retain(|key| keys.contains(key));
        (self.owed, self.queued) = (Some(keys.clone()), keys);
    }

    /// Call it when the watch is lost.
    pub fn abandon(&mut self) {
        *self = Self { unknown: std::mem::take(&mut self.unknown), serial: self.serial, ..Self::default() };
    }

    /// Whether all that was of interest when the watch began has been looked up.
    pub fn caught_up(&self) -> bool {
        self.owed.as_ref().is_some_and(BTreeSet::is_empty)
    }

    pub fn idle(&self) -> bool {
        self.queued.is_empty() && self.under_way.is_empty()
    }

    pub fn send_queued(&mut self, resource: Resource, effects: &mut Vec<Effect>) {
        while self.has_begun()
            && self.under_way.values().filter(|lookup| lookup.scope != Scope::default()).count() < AT_ONCE
            && let Some(namespace) = self.queued.first().map(|key| key.namespace.clone())
        {
            let neighbours =
                self.queued.iter().take_while(|key| key.namespace == namespace).take(MOST_SERVICES).count();
            let count = if resource == Resource::SERVICE && neighbours <= BY_NAME { 1 } else { neighbours };
            let keys = std::iter::from_fn(|| self.queued.pop_first()).take(count);
            let services = keys.map(|key| key.name).filter(|name| !name.is_empty()).collect();
            effects.push(self.send(resource, Scope { namespace, services }, Duration::ZERO));
        }
    }

    pub fn send(&mut self, resource: Resource, scope: Scope, wait: Duration) -> Effect {
        self.serial += 1;
        self.under_way.insert(self.serial, UnderWay { scope: scope.clone(), seen: BTreeMap::new() });
        Effect::LookUp(Lookup { resource, serial: self.serial, scope }, wait)
    }

    /// Whether to take what the lookup of this serial has brought, or else the watch.
    pub fn is_current(&self, serial: Option<u64>, object: &Object) -> bool {
        let not_later = |versions: &BTreeMap<Name, u64>| versions.get(&object.name) <= Some(&object.revision());
        not_later(&self.ahead)
            && serial.is_none_or(|serial| self.under_way.get(&serial).is_some_and(|it| not_later(&it.seen)))
    }

    /// Takes note of an object that has been heard of, whether or not it was current.
    pub fn heard(&mut self, serial: Option<u64>, object: &Object, kept: bool) {
        let revision = object.revision();
        let raise = |versions: &mut BTreeMap<Name, u64>| {
            versions.entry(object.name.clone()).and_modify(|known| *known = revision.max(*known)).or_insert(revision);
        };
        // The names of all that a search passes over would take memory in proportion to the cluster.
        if serial.is_none() || kept {
            self.under_way.values_mut().for_each(|lookup| raise(&mut lookup.seen));
        }
        if serial.is_some() && kept {
            raise(&mut self.ahead);
            self.furthest = self.furthest.max(revision);
        } else if serial.is_none() && revision >= self.furthest {
            self.ahead.clear();
        }
    }

    /// Call it for an object that has found no room, or its name would take memory still.
    pub fn forget(&mut self, name: &Name) {
        self.ahead.remove(name);
        self.under_way.values_mut().for_each(|lookup| _ = lookup.seen.remove(name));
    }

    /// Gives the scope of a lookup that has failed.
    pub fn fail(&mut self, serial: u64) -> Option<Scope> {
        Some(self.under_way.remove(&serial)?.scope)
    }

    /// Gives the scope of a lookup that is complete, and the objects that may still be there.
    pub fn end(&mut self, serial: u64) -> Option<(Scope, BTreeMap<Name, u64>)> {
        let UnderWay { scope, seen } = self.under_way.remove(&serial)?;
        for key in keys(&scope) {
            self.owed.iter_mut().for_each(|owed| _ = owed.remove(&key));
            // It may have been dropped and wanted again since.
            if !self.queued.contains(&key)
                && !self.under_way.values().any(|other| keys(&other.scope).any(|it| it == key))
            {
                self.unknown.remove(&key);
            }
        }
        Some((scope, seen))
    }
}

fn keys(Scope { namespace, services }: &Scope) -> impl Iterator<Item = Name> {
    let names = services.iter().map(String::as_str).chain(services.is_empty().then_some(""));
    names.map(|name| Name::new(namespace, name))
}

/// The API server takes any text as the name of a webhook's Service, and that must not reach a path or a selector.
/// A real Service is named as a namespace is.
fn could_exist(key: &Name) -> bool {
    is_namespace(&key.namespace) && (key.name.is_empty() || is_namespace(&key.name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn slice(version: u64) -> Object {
        let metadata = json!({"namespace": "policy", "name": "a", "resourceVersion": version.to_string()});
        serde_json::from_str(&json!({"metadata": metadata}).to_string()).unwrap()
    }

    fn scopes(resource: Resource, count: usize) -> (Lookups, Vec<usize>) {
        let (mut lookups, mut effects) = (Lookups::default(), Vec::new());
        lookups.begin((0..count).map(|number| Name::new("policy", &format!("s{number}"))).collect());
        lookups.send_queued(resource, &mut effects);
        let size =
            |effect: &Effect| if let Effect::LookUp(lookup, _) = effect { lookup.scope.services.len() } else { 0 };
        (lookups, effects.iter().map(size).collect())
    }

    #[test]
    fn a_few_services_are_asked_for_by_name_and_many_together() {
        assert_eq!(scopes(Resource::SERVICE, 3).1, [1, 1, 1]);
        assert_eq!(scopes(Resource::SERVICE, 120).1, [100, 20]);
        assert_eq!(scopes(Resource::ENDPOINT_SLICE, 3).1, [3]);
    }

    #[test]
    fn a_late_watch_does_not_take_back_what_a_lookup_brought() {
        let mut lookups = scopes(Resource::ENDPOINT_SLICE, 1).0;
        lookups.heard(Some(1), &slice(10), true);
        lookups.end(1).unwrap();
        assert!(lookups.caught_up());
        assert_eq!([9, 10, 11].map(|version| lookups.is_current(None, &slice(version))), [false, true, true]);
        lookups.heard(None, &slice(10), true);
        assert!(lookups.ahead.is_empty());
    }

    #[test]
    fn a_late_lookup_does_not_bring_back_what_the_watch_saw_deleted() {
        let mut lookups = scopes(Resource::ENDPOINT_SLICE, 1).0;
        lookups.heard(None, &slice(10), false);
        assert_eq!([9, 11].map(|version| lookups.is_current(Some(1), &slice(version))), [false, true]);
    }

    #[test]
    fn a_service_that_is_wanted_again_during_its_lookup_awaits_the_next() {
        let (mut lookups, service) = (scopes(Resource::SERVICE, 1).0, Name::new("policy", "s0"));
        lookups.want(service.clone());
        lookups.send_queued(Resource::SERVICE, &mut Vec::new());
        assert_eq!(
            [1, 2].map(|serial| lookups.end(serial).map(|_| lookups.knows(&service))),
            [Some(false), Some(true)]
        );
    }
}
