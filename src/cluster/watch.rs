//! Watches and lookups, on connections that cannot die unnoticed.
//!
//! The kube crate's `watcher` holds each page whole, and cannot watch without listing everything first.

use std::time::Duration;

use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{BoxStream, iter, once, try_unfold},
};
use kube::{
    Client,
    api::{ListParams, WatchEvent as Wire, WatchParams},
    core::{Expression, Request},
};

use super::{
    client::api,
    list::{Listed, list},
};
use crate::{
    api::Kind,
    engine::messages::{Lookup, Start, WatchEvent},
    snapshot::{EVENT_NAMESPACE, OPERATOR, object::Object, service::Slice},
    webhook::Resource,
};

/// The server ends each watch after this long, so a healthy connection is never silent for longer.
const WATCH_SECONDS: u32 = 10;
/// A connection that is silent for this long is dead.
pub const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 3);

/// To be dropped after its first error.
pub type Events = BoxStream<'static, WatchEvent>;

/// Every change to a kind, after `delay`.
pub fn watch(client: &Client, resource: Resource, start: Start, delay: Duration) -> Events {
    let first = match start {
        Start::WithList => list(client, resource, "", ListParams::default()),
        // A list of one name costs next to nothing, and tells the version to watch from.
        Start::Now if resource == Resource::NAMESPACE => list(client, resource, "", named(OPERATOR)),
        Start::Now => list(client, resource, EVENT_NAMESPACE, named(OPERATOR)),
    };
    let client = client.clone();
    let rest = first.map_ok(move |listed| match listed {
        Listed::Object(object) => iter((start == Start::WithList).then_some(Ok(WatchEvent::Stored(object)))).boxed(),
        Listed::End(list) => {
            let changes = changes(client.clone(), resource, list.resource_version.unwrap_or_default());
            version(client.clone(), resource).chain(iter([Ok(WatchEvent::ListEnded)])).chain(changes).boxed()
        }
    });
    events(delay, iter([Ok(WatchEvent::ListStarted)]).chain(rest.try_flatten()))
}

/// The objects in the lookup's scope, after `delay`, and then [`WatchEvent::ListEnded`].
pub fn look_up(client: &Client, Lookup { resource, scope, .. }: &Lookup, delay: Duration) -> Events {
    let (namespace, selectors) = match (*resource, &scope.services[..]) {
        (Resource::NAMESPACE, _) => ("", named(&scope.namespace)),
        (Resource::SERVICE, [only]) => (&*scope.namespace, named(only)),
        (Resource::ENDPOINT_SLICE, services) => {
            let theirs = Expression::In(Slice::SERVICE.into(), services.iter().cloned().collect());
            (&*scope.namespace, ListParams::default().labels_from(&theirs.into()))
        }
        _ => (&*scope.namespace, ListParams::default()),
    };
    let found = list(client, *resource, namespace, selectors).map_ok(|listed| match listed {
        Listed::Object(object) => WatchEvent::Stored(object),
        Listed::End(_) => WatchEvent::ListEnded,
    });
    events(delay, found)
}

fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

fn events(delay: Duration, results: impl Stream<Item = kube::Result<WatchEvent>> + Send + 'static) -> Events {
    let delayed = once(async move {
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        results
    });
    let lost = |error| match error {
        kube::Error::Api(status) => WatchEvent::Lost(Some(status.code), status.message),
        error => WatchEvent::Lost(None, error.to_string()),
    };
    delayed.flatten().map(move |result| result.unwrap_or_else(lost)).boxed()
}

/// A server that has just started refuses the question at first, but not once it has allowed a list.
fn version(client: Client, resource: Resource) -> impl Stream<Item = kube::Result<WatchEvent>> {
    let asked = iter((resource == Resource::configuration(Kind::Validating)).then_some(client));
    asked.filter_map(async |client| match client.apiserver_version().await {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => None,
        answer => Some(answer.map(|info| WatchEvent::Version(info.git_version))),
    })
}

/// The changes after `version`, through one watch request after another.
fn changes(client: Client, resource: Resource, version: String) -> impl Stream<Item = kube::Result<WatchEvent>> {
    let request = Request::new(api(&client, resource, "").resource_url());
    let watch = move |version: &str| {
        let (client, request) =
            (client.clone(), request.watch(&WatchParams::default().timeout(WATCH_SECONDS), version));
        let sent = async move {
            let events = client.request_events::<Object>(request.map_err(kube::Error::BuildRequest)?).await?;
            Ok::<_, kube::Error>(events.boxed())
        };
        once(sent).try_flatten().boxed()
    };
    try_unfold((watch(&version), version, watch), async |(mut current, mut version, watch)| {
        loop {
            let (version, event) = match current.try_next().await? {
                Some(Wire::Added(object) | Wire::Modified(object)) => {
                    (object.version.clone(), WatchEvent::Stored(object))
                }
                Some(Wire::Deleted(object)) => (object.version.clone(), WatchEvent::Deleted(object)),
                Some(Wire::Error(status)) => return Err(kube::Error::Api(status)),
                Some(Wire::Bookmark(bookmark)) => {
                    version = bookmark.metadata.resource_version;
                    continue;
                }
                None => {
                    current = watch(&version);
                    continue;
                }
            };
            return Ok(Some((event, (current, version, watch))));
        }
    })
}
