//! Which kinds to list when, and whether the snapshot can be trusted.
//!
//! Each kind has one cluster-wide watch. Of Services, endpoints, namespaces and workloads, only those that webhooks
//! depend on are listed before decisions start. The rest of the cluster is then searched for workloads that lack
//! pods and for node agents, and no edit waits for that.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};

use super::{
    lookups::Lookups,
    messages::{Effect, Note, Operation, Start, WatchEvent},
};
use crate::{
    api::Kind,
    snapshot::{
        Snapshot,
        aggregator::Listing,
        interest::Interest,
        object::Object,
        store::{self, Change, Scope, Store},
        workload::Workload,
    },
    webhook::{Name, Resource},
};

/// An API server that has just started refuses some requests that it will soon allow.
const PATIENCE: SignedDuration = SignedDuration::from_secs(5);
/// Watches that keep failing are logged this often.
const LOG_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

/// Workloads that keep finding no room are logged this often.
const CROWDED_INTERVAL: SignedDuration = SignedDuration::from_mins(10);

/// They only refine a decision, so an old view of them is better than none.
const REFINING: [Resource; 4] =
    [Resource::NAMESPACE, Resource::REPLICA_SET, Resource::STATEFUL_SET, Resource::DAEMON_SET];
/// Few webhooks depend on them, so nothing else waits for them, and a refusal only hides those few.
const OPTIONAL: [Resource; 2] = [Resource::API_SERVICE, Resource::CRD];

#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
struct Watch {
    resource: Resource,
    /// What the present list has brought so far. Of a scoped kind, present until the lookups have caught up.
    listing: Option<BTreeSet<Name>>,
    listed: bool,
    /// Whether the changes are coming in.
    stands: bool,
    lookups: Lookups,
    lost: bool,
    /// The CRD has been deleted, so it is certain that there are none.
    undefined: bool,
    refused_since: Option<Timestamp>,
    /// The refusal has lasted.
    barred: bool,
}

pub struct Watches {
    store: Store,
    all: Vec<Watch>,
    logged: Option<Timestamp>,
    logged_crowding: Option<Timestamp>,
}

impl Watches {
    /// Only the operator watches guards and CRDs, so a command needs no CRD.
    pub(super) fn new(snapshot: &mut Snapshot, effects: &mut Vec<Effect>) -> Self {
        snapshot.world.api_services.listing = Listing::Awaited;
        snapshot.unsearched = Workload::KINDS.into();
        let configurations = [Kind::Mutating, Kind::Validating].map(Resource::configuration);
        let operators = [Resource::GUARD, Resource::CRD].into_iter().filter(|_| snapshot.home.operator);
        let kinds = configurations.into_iter().chain([Resource::API_SERVICE]).chain(operators).chain(Interest::SCOPED);
        let all: Vec<_> = kinds.map(Watch::new).collect();
        effects.extend(all.iter().map(|watch| watch.start(Duration::ZERO)));
        Self { store: Store::new(snapshot), all, logged: None, logged_crowding: None }
    }

    fn needed(&self) -> impl Iterator<Item = &Watch> {
        self.all.iter().filter(|watch| !OPTIONAL.contains(&watch.resource))
    }

    /// The optional kinds that the API server does not let us list.
    pub fn refused(&self) -> impl Iterator<Item = Resource> {
        self.all.iter().filter(|watch| watch.barred && OPTIONAL.contains(&watch.resource)).map(|watch| watch.resource)
    }

    /// Whether each kind that decisions need is known to be current.
    pub fn freshness(&self) -> impl Iterator<Item = (Resource, bool)> {
        self.needed().map(|watch| (watch.resource, watch.listed && !watch.lost))
    }

    /// Whether to decide at all.
    pub fn trusted(&self) -> bool {
        let current = |watch: &Watch| !watch.lost && watch.listing.is_none();
        self.needed().all(|it| it.listed && (current(it) || it.undefined || REFINING.contains(&it.resource)))
    }

    /// Whether nothing is left to look up.
    pub(super) fn idle(&self) -> bool {
        self.all.iter().all(|watch| watch.lookups.idle())
    }

    /// Whether all that is of interest has been looked up once.
    pub(super) fn know_all(&self) -> bool {
        self.all.iter().all(|watch| watch.lookups.knows_all())
    }

    pub(super) fn has(&self, resource: Resource) -> bool {
        self.all.iter().any(|watch| watch.resource == resource)
    }

    pub(super) fn trim(&mut self, snapshot: &mut Snapshot) {
        self.store.interest.trim(snapshot);
    }

    /// Stores an event of the kind's watch, or of its lookup with this serial, and gives what it changed.
    pub(super) fn take(
        &mut self,
        snapshot: &mut Snapshot,
        (resource, serial): (Resource, Option<u64>),
        event: WatchEvent,
        now: Timestamp,
        effects: &mut Vec<Effect>,
    ) -> Vec<Change> {
        let Some(watch) = self.all.iter_mut().find(|watch| watch.resource == resource) else { return Vec::new() };
        let ended = matches!(event, WatchEvent::ListEnded);
        let mut changes = match event {
            WatchEvent::Version(version) => vec![self.store.put_version(snapshot, version)],
            WatchEvent::ListStarted => {
                watch.listing = Some(BTreeSet::new());
                Vec::new()
            }
            WatchEvent::ListEnded => watch.end_list(snapshot, serial),
            WatchEvent::Stored(object) | WatchEvent::Deleted(object) if !watch.lookups.is_current(serial, &object) => {
                watch.lookups.heard(serial, &object, true);
                Vec::new()
            }
            WatchEvent::Stored(object) => {
                let (kept, change) = self.store.put(snapshot, resource, &object, now).unwrap_or_else(|error| {
                    let (name, error) = (object.name.clone(), error.to_string());
                    effects.push(Effect::Note(Note::Unreadable { resource, name, error }));
                    (true, None)
                });
                watch.account_for(serial, &object, kept);
                change.into_iter().collect()
            }
            WatchEvent::Deleted(object) => {
                watch.account_for(serial, &object, false);
                store::remove(snapshot, resource, &object.name).into_iter().collect()
            }
            WatchEvent::Lost(code, error) => {
                let scope = serial.and_then(|serial| watch.lookups.fail(serial));
                effects.extend(scope.map(|scope| watch.lookups.send(resource, scope, rest_after(code))));
                self.log_failure(resource, &error, now, effects);
                Vec::new()
            }
        };
        self.forget_dropped(now, effects);
        if ended || !self.store.interest.new.is_empty() {
            self.look_up(snapshot, effects);
            changes.push(Change::Other);
        }
        changes
    }

    fn forget_dropped(&mut self, now: Timestamp, effects: &mut Vec<Effect>) {
        for id in std::mem::take(&mut self.store.dropped) {
            self.all.iter_mut().filter(|it| it.resource == id.resource).for_each(|it| it.lookups.forget(&id.name));
            if is_due(&mut self.logged_crowding, CROWDED_INTERVAL, now) {
                effects.push(Effect::Note(Note::Crowded(id)));
            }
        }
    }

    /// Only a new list makes a cache trustworthy. Says whether a connection has failed.
    pub(super) fn lose(
        &mut self,
        snapshot: &mut Snapshot,
        resource: Resource,
        code: Option<u16>,
        error: &str,
        now: Timestamp,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let Some(watch) = self.all.iter_mut().find(|watch| watch.resource == resource) else { return false };
        let advice = code.and_then(|code| advice(resource, code));
        let optional = OPTIONAL.contains(&resource);
        watch.refused_since =
            (advice.is_some() || (optional && code.is_some())).then(|| watch.refused_since.unwrap_or(now));
        let lasting = watch.refused_since.is_some_and(|since| now.duration_since(since) > PATIENCE);
        if let Some(advice) = advice.filter(|_| lasting && !watch.listed && !optional) {
            effects.push(Effect::Fail(format!("{advice} ({error})")));
        }
        watch.barred = lasting;
        if resource == Resource::API_SERVICE && (lasting || (code == Some(403) && !snapshot.home.operator)) {
            snapshot.world.api_services.listing = Listing::Refused;
        }
        watch.undefined = lasting && resource == Resource::GUARD && code == Some(404);
        if watch.undefined {
            watch.listing = None;
            snapshot.guards.0.clear();
        }
        watch.stands = false;
        watch.lookups.abandon();
        effects.push(watch.start(if lasting && optional { Duration::from_secs(30) } else { rest_after(code) }));
        let first = !std::mem::replace(&mut watch.lost, true);
        self.log_failure(resource, error, now, effects);
        first && code.is_none()
    }

    fn log_failure(&mut self, resource: Resource, error: &str, now: Timestamp, effects: &mut Vec<Effect>) {
        let (about, quiet) = (resource.plural.into(), !is_due(&mut self.logged, LOG_INTERVAL, now));
        effects.push(Effect::Note(Note::Failed { operation: Operation::Watch, about, error: error.into(), quiet }));
    }

    /// Lookups begin once the webhooks are known, which say what to look up.
    fn look_up(&mut self, snapshot: &mut Snapshot, effects: &mut Vec<Effect>) {
        let known = self.needed().all(|watch| watch.listed || watch.is_scoped());
        let new = std::mem::take(&mut self.store.interest.new);
        for watch in self.all.iter_mut().filter(|watch| watch.is_scoped()) {
            let resource = watch.resource;
            new.iter().filter(|(of, _)| *of == resource).for_each(|(_, key)| watch.lookups.want(key.clone()));
            if known && watch.stands && !watch.lookups.has_begun() {
                watch.lookups.begin(self.store.interest.keys(resource));
            }
            watch.lookups.send_queued(resource, effects);
            if watch.listing.is_some() && watch.lookups.caught_up() {
                watch.become_current();
                if Workload::KINDS.contains(&resource) {
                    effects.push(watch.lookups.send(resource, Scope::default(), Duration::ZERO));
                }
            }
        }
        snapshot.unsynced.retain(|service| !self.all.iter().all(|watch| watch.lookups.knows(service)));
    }
}

impl Watch {
    fn new(resource: Resource) -> Self {
        let (listing, listed, stands, lookups, lost, undefined, refused_since, barred) = Default::default();
        Self { resource, listing, listed, stands, lookups, lost, undefined, refused_since, barred }
    }

    fn is_scoped(&self) -> bool {
        Interest::SCOPED.contains(&self.resource)
    }

    fn start(&self, wait: Duration) -> Effect {
        Effect::Watch(self.resource, if self.is_scoped() { Start::Now } else { Start::WithList }, wait)
    }

    fn account_for(&mut self, serial: Option<u64>, object: &Object, kept: bool) {
        if self.is_scoped() {
            self.lookups.heard(serial, object, kept);
        } else if let Some(names) = self.listing.as_mut().filter(|_| kept) {
            names.insert(object.name.clone());
        }
    }

    /// Removes what the list should have brought, and did not.
    fn end_list(&mut self, snapshot: &mut Snapshot, serial: Option<u64>) -> Vec<Change> {
        let resource = self.resource;
        let (scope, present) = match serial {
            Some(serial) => {
                let Some((scope, seen)) = self.lookups.end(serial) else { return Vec::new() };
                (scope, seen.into_keys().collect())
            }
            None if self.is_scoped() => {
                self.stands = true;
                return Vec::new();
            }
            None => (Scope::default(), self.become_current()),
        };
        if scope == Scope::default() {
            snapshot.unsearched.remove(&resource);
        }
        if resource == Resource::API_SERVICE {
            snapshot.world.api_services.listing = Listing::Complete;
        }
        let gone = store::names(snapshot, resource, &scope).into_iter().filter(|name| !present.contains(name));
        gone.filter_map(|name| store::remove(snapshot, resource, &name)).collect()
    }

    /// Gives what its list has brought.
    fn become_current(&mut self) -> BTreeSet<Name> {
        (self.listed, self.lost, self.undefined, self.refused_since, self.barred) = (true, false, false, None, false);
        self.listing.take().unwrap_or_default()
    }
}

/// Knocking at a closed port costs the server nothing; a server that says no gets more rest.
fn rest_after(code: Option<u16>) -> Duration {
    Duration::from_millis(if matches!(code, None | Some(410)) { 250 } else { 1_000 })
}

/// Whether something that was `last` done is to be done now.
fn is_due(last: &mut Option<Timestamp>, interval: SignedDuration, now: Timestamp) -> bool {
    let due = last.is_none_or(|at| now.duration_since(at).abs() > interval);
    *last = if due { Some(now) } else { *last };
    due
}

/// What a person has to do, if the error lasts and waiting will not mend it.
fn advice(resource: Resource, code: u16) -> Option<String> {
    Some(match code {
        401 => "the API server does not accept the credentials: check the kubeconfig or the token".into(),
        403 => format!(
            "no permission to list and watch {}: apply the RBAC with `kubectl apply -k deploy`",
            resource.plural
        ),
        404 => "the WebhookGuard CRD is not installed: run `webhook-guard crd | kubectl apply -f -`, or \
                `webhook-guard restore --all` if you are uninstalling"
            .into(),
        _ => return None,
    })
}
