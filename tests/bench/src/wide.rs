//! One configuration whose edits would not fit in etcd.

use std::time::Instant;

use serde_json::{Value, json};
use testbed::{Cluster, eventually, objects::rules};

use crate::report;

const SIZE: usize = 500;

/// Seconds from the operator's start to the backend's being Ready, if the last `blocking` of its webhooks match its pods.
fn recovery(cluster: &Cluster, name: &str, size: usize, blocking: usize) -> f64 {
    let webhook = |number: usize| -> Value {
        let resource = if number + blocking < size { "configmaps" } else { "pods" };
        let own = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
        json!({"name": format!("w{number}.example.com"), "rules": rules(&["CREATE"], &[resource]), "namespaceSelector": own})
    };
    let backend = (0..size).map(webhook).fold(cluster.backend(name), testbed::BackendBuilder::webhook).deploy();
    backend.wait_ready();
    // The annotation of a client-side apply could not hold them.
    cluster.create(&backend.manifest());
    cluster.guard("bench", json!({"targets": [{"name": name}]}));
    eventually("the webhooks to be called", || {
        cluster.delete("pods", &format!("{name}/"));
        cluster.list("pods", name).is_empty() && backend.ready() == 0
    });
    let (start, _operator) = (Instant::now(), cluster.spawn_operator(|command| command));
    backend.wait_ready();
    let time = start.elapsed().as_secs_f64();
    cluster.delete(backend.resource, name);
    time
}

pub fn measure() {
    let cluster = &crate::cluster();
    let alone = format!("with one webhook: {:.1} s", recovery(cluster, "one", 1, 1));
    for (name, blocking) in [("few", 5), ("all", SIZE)] {
        let measure = format!(
            "One configuration of {SIZE} webhooks, of which {blocking} block its backend: operator's start to Ready"
        );
        report::row(
            &measure,
            &format!("{:.1} s", recovery(cluster, name, SIZE, blocking)),
            &alone,
            Some(("recovers", true)),
        );
    }
}
