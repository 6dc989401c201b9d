//! Many webhooks, each with its own configuration, Service, ReplicaSet and EndpointSlice.
//!
//! Each blocks its own pods. No pod exists: the benchmark writes the endpoints, which lead to a
//! real TLS server, so that it knows the moment at which they are lost.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    ops::Range,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use testbed::{
    Api, Authority, Certificate, Cluster, VALIDATING, eventually,
    objects::{merged, object, rules, workload},
    runtime,
};

pub const RECORD: &str = "webhookguard.io/original";
const IN_A_NAMESPACE: usize = 20;
const WRITERS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Fleet<'a> {
    pub cluster: &'a Cluster,
    relaxed: BTreeSet<usize>,
    /// Each version of a configuration: its number, whether it has any edit, and when it was seen.
    versions: mpsc::Receiver<(usize, bool, Instant)>,
}

pub fn name(backend: usize) -> String {
    format!("hook-{backend}")
}

pub fn namespace(backend: usize) -> String {
    format!("fleet-{}", backend / IN_A_NAMESPACE)
}

fn id(backend: usize) -> String {
    format!("{}/{}", namespace(backend), name(backend))
}

/// Calls `each` with every number, several at a time.
pub fn in_parallel(numbers: Range<usize>, each: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let (numbers, each) = (numbers.clone(), &each);
            scope.spawn(move || numbers.skip(writer).step_by(WRITERS).for_each(each));
        }
    });
}

pub fn slice(id: &str, address: SocketAddr) -> Value {
    let service = id.split_once('/').unwrap().1;
    let fields = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": service, "endpointslice.kubernetes.io/managed-by": "bench"}},
        "addressType": "IPv4", "ports": [{"name": "https", "port": address.port()}],
        "endpoints": [{"addresses": [address.ip()], "conditions": {"ready": true}}],
    });
    object("discovery.k8s.io/v1", "EndpointSlice", id, fields)
}

/// One backend's Service, workload and configuration.
pub fn manifests(backend: usize, kind: &str, ca_bundle: &str) -> [Value; 3] {
    let (name, namespace, id) = (name(backend), namespace(backend), id(backend));
    let labels = json!({"app": name});
    let webhook = json!({
        "name": format!("{name}.example.com"), "rules": rules(&["CREATE"], &["pods"]), "failurePolicy": "Fail",
        "clientConfig": {"caBundle": ca_bundle, "service": {"namespace": namespace, "name": name}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "objectSelector": {"matchLabels": labels}, "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    let configuration = json!({"webhooks": [webhook]});
    [
        object("v1", "Service", &id, json!({"spec": {"selector": labels, "ports": [{"name": "https", "port": 443}]}})),
        workload(kind, &id, labels),
        object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &name, configuration),
    ]
}

impl<'a> Fleet<'a> {
    pub fn new(cluster: &'a Cluster, size: usize) -> Self {
        let (api, authority): (&Api, _) = (cluster, Authority::new(Certificate::Valid));
        let serve = |first| {
            api.namespace(&namespace(first));
            authority.serve_without_pods(&format!("*.{}.svc", namespace(first)))
        };
        let addresses: Vec<_> = (0..size).step_by(IN_A_NAMESPACE).map(serve).collect();
        let all: Vec<_> = (0..size).map(|backend| manifests(backend, "ReplicaSet", &authority.bundle())).collect();
        in_parallel(0..size, |backend| {
            let [service, workload, _] = &all[backend];
            api.create(service);
            api.create(&merged(workload.clone(), json!({"spec": {"replicas": 0}})));
            api.create(&slice(&id(backend), addresses[backend / IN_A_NAMESPACE]));
        });
        // Each Service has the controller's empty slice beside ours.
        let last = 2 * ((size - 1) % IN_A_NAMESPACE + 1);
        eventually("the controllers to catch up", || api.list("endpointslices", &namespace(size - 1)).len() == last);
        // Last, since the API server walks every webhook for each write.
        in_parallel(0..size, |backend| drop(api.create(&all[backend][2])));
        let versions = observe(api);
        versions.iter().take(size).for_each(drop);
        Self { cluster, relaxed: BTreeSet::new(), versions }
    }

    pub fn set_ready(&self, backends: Range<usize>, ready: bool) {
        let api: &Api = self.cluster;
        let patch = json!([{"op": "replace", "path": "/endpoints/0/conditions/ready", "value": ready}]);
        let write = |backend| drop(api.patch("endpointslices", &id(backend), patch.clone()));
        if backends.len() == 1 { write(backends.start) } else { in_parallel(backends, write) }
    }

    /// Waits until every one of them has been seen relaxed, or restored, and gives when the last was.
    pub fn wait(&mut self, backends: Range<usize>, relaxed: bool) -> Instant {
        loop {
            let (backend, edited, seen) = self.versions.recv_timeout(PATIENCE).expect("a configuration to change");
            if edited {
                self.relaxed.insert(backend);
            } else {
                self.relaxed.remove(&backend);
            }
            if self.relaxed.range(backends.clone()).count() == if relaxed { backends.len() } else { 0 } {
                return seen;
            }
        }
    }

    /// From sending the write that takes their endpoints away until all are seen relaxed.
    pub fn lose(&mut self, backends: Range<usize>) -> Duration {
        let start = Instant::now();
        self.set_ready(backends.clone(), false);
        self.wait(backends, true) - start
    }

    pub fn recover(&mut self, backends: Range<usize>) {
        self.set_ready(backends.clone(), true);
        self.wait(backends, false);
    }

    /// Makes each webhook match every pod in its namespace, so that the backends there form a cycle.
    pub fn entangle(&self, backends: Range<usize>) {
        let api: &Api = self.cluster;
        let patch = json!([{"op": "remove", "path": "/webhooks/0/objectSelector"}]);
        in_parallel(backends, |backend| drop(api.patch(VALIDATING, &name(backend), patch.clone())));
    }
}

fn observe(api: &Api) -> mpsc::Receiver<(usize, bool, Instant)> {
    let (sender, versions) = mpsc::channel();
    let configurations = kube::Api::<ValidatingWebhookConfiguration>::all(api.client());
    let watch = watcher(configurations, watcher::Config::default()).applied_objects();
    runtime().spawn(watch.try_for_each(move |version| {
        let (seen, webhook) = (Instant::now(), &version.webhooks.as_ref().unwrap()[0]);
        let edited = webhook.failure_policy.as_deref() == Some("Ignore")
            || webhook.match_conditions.iter().flatten().any(|it| it.name.starts_with("webhookguard.io/"));
        if let Some(number) = version.name_any().strip_prefix("hook-") {
            _ = sender.send((number.parse().unwrap(), edited, seen));
        }
        async { Ok(()) }
    }));
    versions
}
