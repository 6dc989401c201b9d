//! What tenants can do to the operator's memory.

use serde_json::{Value, json};
use testbed::{
    Api, Cluster, eventually,
    objects::{condition, merged, object, workload},
};

use crate::{
    fleet::{Fleet, in_parallel},
    reactor, report, usage,
};

const MEGABYTE: usize = 1_000_000;
const BACKENDS: usize = 20;
/// Of the operator's lists.
const PAGE: usize = 200;

/// What it is, how many, and what each ReplicaSet has besides the usual.
type Load = (&'static str, usize, fn() -> Value);

const LOADS: [Load; 4] = [
    ("190 idle ReplicaSets of 1 MB", 190, || {
        merged(in_template(json!({"spec": large_pod()})), json!({"spec": {"replicas": 0}}))
    }),
    ("300 ReplicaSets of 1 MB with ReplicaFailure", 300, || in_template(json!({"spec": large_pod()}))),
    ("300 such ReplicaSets of 5,000 labels", 300, || {
        in_template(json!({"metadata": {"labels": (0..5_000).map(|key| (format!("k{key}"), "")).collect::<Value>()}}))
    }),
    ("10,000 small ones", 10_000, || json!({})),
];

fn in_template(template: Value) -> Value {
    json!({"spec": {"template": template}})
}

fn large_pod() -> Value {
    json!({"containers": [{"name": "main", "image": "example.com/app", "args": ["x".repeat(MEGABYTE)]}]})
}

/// In a namespace whose quota admits no pod.
fn create(api: &Api, namespace: &str, (_, count, changes): Load) {
    api.namespace(namespace);
    api.create(&object("v1", "ResourceQuota", &format!("{namespace}/none"), json!({"spec": {"hard": {"pods": "0"}}})));
    // Without a status it holds nothing back, and the quota controller may not be running.
    let none = json!({"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}});
    api.request("PATCH", &format!("{}/status", api.path("resourcequotas", &format!("{namespace}/none"))), &none)
        .unwrap();
    let (id, changes) = (|number| format!("{namespace}/app-{number}"), changes());
    in_parallel(0..count, |number| {
        api.create(&merged(workload("ReplicaSet", &id(number), json!({"app": number.to_string()})), changes.clone()));
    });
    for number in (0..count).step_by(count / 10).chain([count - 1]) {
        eventually("the controller to have tried", || {
            let set = api.get("replicasets", &id(number));
            set["spec"]["replicas"] == 0 || condition(&set, "ReplicaFailure")["status"] == "True"
        });
    }
}

/// Its peak is read once it has searched the cluster's so many ReplicaSets, however slowly they come.
fn started(cluster: &Cluster, replica_sets: usize) -> (testbed::Operator, f64) {
    let pages = || {
        let is_page =
            |uri: &str| uri.starts_with("/apis/apps/v1/replicasets?") && uri.contains(&format!("limit={PAGE}"));
        cluster.operator_requests().iter().filter(|request| is_page(request["requestURI"].as_str().unwrap())).count()
    };
    let (earlier, operator) = (pages(), reactor::operator(cluster, "ExemptRecovery"));
    eventually("the last page", || pages() >= earlier + replica_sets.div_ceil(PAGE));
    let peak = usage::settled_peak_mib(&operator);
    (operator, peak)
}

pub fn measure() {
    let cluster = &crate::cluster();
    let _fleet = Fleet::new(cluster, BACKENDS);
    let alone = started(cluster, BACKENDS).1;
    for (number, load) in LOADS.into_iter().enumerate() {
        let (operator, namespace) = (started(cluster, BACKENDS).0, format!("tenant-{number}"));
        create(cluster, &namespace, load);
        let running = usage::settled_peak_mib(&operator);
        drop(operator);
        for (when, peak) in
            [("as they are created", running), ("after a restart", started(cluster, BACKENDS + load.1).1)]
        {
            let (result, beside) = (format!("{:+.1} MiB", peak - alone), format!("without them: {alone:.1} MiB"));
            let measure = format!("Peak memory with {}, {when}", load.0);
            report::row(&measure, &result, &beside, Some(("≤ 32 MiB more", peak - alone <= 32.0)));
        }
        if number + 1 < LOADS.len() {
            in_parallel(0..load.1, |app| cluster.delete("replicasets", &format!("{namespace}/app-{app}")));
        }
    }
}
