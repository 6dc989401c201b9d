//! The programs that are compared. Only one runs at a time, always under the operator's account.

use std::{env, ops::Range, process::Command};

use serde_json::{Value, json};
use testbed::{Cluster, Operator, Process, VALIDATING, eventually};

use crate::{
    fleet::{Fleet, RECORD, name},
    floor,
};

pub const GUARD: &str = "bench";

pub enum Reactor {
    Operator(Operator),
    Floor(Process),
}

impl Reactor {
    pub fn process(&self) -> &Process {
        match self {
            Self::Operator(operator) => operator,
            Self::Floor(process) => process,
        }
    }
}

/// Guards everything with one step. There is no hold, so that one outage can follow another.
pub fn guard(cluster: &Cluster, action: &str) {
    cluster.guard(GUARD, json!({"targets": [{"name": "*"}], "steps": [{"action": action}], "restoreAfter": "0s"}));
}

pub fn wait_healthy(cluster: &Cluster) {
    cluster.wait_phase(GUARD, "Healthy");
}

pub fn operator(cluster: &Cluster, action: &str) -> Operator {
    guard(cluster, action);
    let operator = cluster.operator();
    wait_healthy(cluster);
    operator
}

/// For each backend, the patch that relaxes its webhook and the one that restores it.
pub struct Patches(String);

impl Patches {
    /// Sets `failurePolicy`, and nothing else.
    pub fn flip(cluster: &Cluster, backends: Range<usize>) -> Self {
        let set = |policy| json!([{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": policy}]);
        Self::write(cluster, "flip.json", backends, |_| json!([set("Ignore"), set("Fail")]))
    }

    /// The condition and the record that the operator writes, learnt from one outage.
    pub fn exemption(fleet: &mut Fleet, backends: Range<usize>) -> Self {
        let cluster = fleet.cluster;
        let _operator = operator(cluster, "ExemptRecovery");
        fleet.lose(backends.clone());
        let patches = Self::write(cluster, "exemption.json", backends.clone(), |backend| {
            let relaxed = cluster.get(VALIDATING, &name(backend));
            let paths = ["/metadata/annotations", "/webhooks/0/matchConditions"];
            assert!(relaxed["metadata"]["annotations"][RECORD].is_string());
            json!([
                paths.map(|path| json!({"op": "add", "path": path, "value": relaxed.pointer(path)})),
                paths.map(|path| json!({"op": "remove", "path": path})),
            ])
        });
        fleet.recover(backends);
        wait_healthy(cluster);
        patches
    }

    fn write(cluster: &Cluster, file: &str, backends: Range<usize>, pair: impl Fn(usize) -> Value) -> Self {
        let all: Value = backends.map(|backend| (name(backend), pair(backend))).collect();
        Self(cluster.file(file, &all.to_string()))
    }

    pub fn floor(&self, cluster: &Cluster) -> Process {
        let kubeconfig = cluster.kubeconfig_for("floor", cluster.install(), None);
        let mut command = Command::new(env::current_exe().unwrap());
        let process = Process::start(command.args(["floor", &self.0]).env("KUBECONFIG", kubeconfig));
        eventually("the floor to watch", || {
            process.assert_running();
            process.log().contains(floor::READY)
        });
        process
    }
}
