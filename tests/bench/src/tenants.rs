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

fn started(cluster: &Cluster) -> (testbed::Operator, f64) {
    let operator = reactor::operator(cluster, "ExemptRecovery");
    let peak = usage::settled_peak_mib(&operator);
    (operator, peak)
}

pub fn measure() {
    let cluster = &crate::cluster();
    let _fleet = Fleet::new(cluster, 20);
    let alone = started(cluster).1;
    for (number, load) in LOADS.into_iter().enumerate() {
        let (operator, namespace) = (started(cluster).0, format!("tenant-{number}"));
        create(cluster, &namespace, load);
        let running = usage::settled_peak_mib(&operator);
        drop(operator);
        for (when, peak) in [("as they are created", running), ("after a restart", started(cluster).1)] {
            let (result, beside) = (format!("{:+.1} MiB", peak - alone), format!("without them: {alone:.1} MiB"));
            let measure = format!("Peak memory with {}, {when}", load.0);
            report::row(&measure, &result, &beside, Some(("≤ 32 MiB more", peak - alone <= 32.0)));
        }
        if number + 1 < LOADS.len() {
            in_parallel(0..load.1, |app| cluster.delete("replicasets", &format!("{namespace}/app-{app}")));
        }
    }
}
