//! Why a backend is down, in Kubernetes' own words.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use serde::Deserialize;

use super::verdict::Verdict;
use crate::{
    api::{Reason, trimmed, word},
    snapshot::world::World,
    webhook::{Backend, Name},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    /// Such as `ImagePullBackOff`.
    pub word: String,
    pub detail: String,
}

/// The words that say nothing but that a pod is on its way in or out.
const PASSING: [&str; 5] = ["Starting", "Pending", "EndpointsStale", "Terminating", "Ended"];
/// A container that has run for longer than the kubelet's longest backoff is in no crash loop.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

impl Cause {
    pub const SCALED_TO_ZERO: &str = "ScaledToZero";

    fn new(word: &str, detail: String) -> Self {
        Self { word: word.into(), detail }
    }

    /// `pods` is what [`Self::of_pods`] found, if they have been listed.
    pub fn of(world: &World, backend: &Backend, verdict: &Verdict, pods: Option<&Option<Self>>) -> Self {
        let plain = || Self::new(&word(verdict.reason), verdict.message.clone());
        let Some(name) = backend.service().filter(|_| verdict.reason == Reason::NoReadyEndpoints) else {
            return plain();
        };
        let workloads = world.serving(name);
        let idle = workloads.first().filter(|(_, workload)| !workload.active);
        let idle = idle.map(|(id, it)| Self::new(Self::SCALED_TO_ZERO, format!("{} wants no pods", it.title(id))));
        let refused = workloads.iter().filter(|(_, workload)| workload.lacks_pods).find_map(|(id, workload)| {
            Some(Self::new(
                "Refused",
                format!("{} cannot create a pod: {}", workload.title(id), workload.failure.as_ref()?),
            ))
        });
        let none = || match workloads.first() {
            Some((id, it)) => Self::new("NoPods", format!("{} has no pod; its Events say why", it.title(id))),
            None => Self::new("NoPods", format!("no pod and no workload has the labels that Service {name} selects")),
        };
        // A ReplicaSet's error is its first, and may be older than the pod.
        let living = pods
            .and_then(Option::as_ref)
            .filter(|cause| !matches!(cause.word.as_str(), "Terminating" | "Ended"))
            .cloned();
        living.or(idle).or(refused).or_else(|| pods.map(|pod| pod.clone().unwrap_or_else(none))).unwrap_or_else(plain)
    }

    /// That of the pod which tells most; nothing if there are no pods.
    pub fn of_pods(pods: &[Pod], now: Timestamp) -> Option<Self> {
        let rank = |cause: &Self| PASSING.iter().position(|word| *word == cause.word).map_or(0, |i| i + 1);
        pods.iter().map(|pod| pod.cause(now)).min_by_key(rank)
    }

    /// Whether a cause, as it is shown, says that the backend's own program runs and does not get ready.
    pub fn program_runs(shown: &str) -> bool {
        matches!(Self::lasting_word(shown), Some("NotReady" | "CrashLoopBackOff"))
    }

    /// The first word of a cause as it is shown, unless that only says that pods come and go.
    pub fn lasting_word(shown: &str) -> Option<&str> {
        shown.split(':').next().filter(|word| !PASSING.contains(word))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.word, self.detail)
    }
}

/// A pod without its spec.
#[derive(Debug, Deserialize)]
pub struct Pod {
    metadata: Metadata,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    deletion_timestamp: Option<String>,
}

impl Pod {
    fn cause(&self, now: Timestamp) -> Cause {
        let (status, name) = (&self.status, Name::new(&self.metadata.namespace, &self.metadata.name));
        let say = |word: &str, what: &str| Cause::new(word, format!("pod {name}: {}", trimmed(what)));
        let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
        let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let message = |message: &Option<String>, otherwise: &str| message.clone().unwrap_or_else(|| otherwise.into());
        if self.metadata.deletion_timestamp.is_some() {
            say("Terminating", "it is being deleted")
        } else if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
            let reason = status.reason.as_deref().unwrap_or("its containers have ended");
            say(
                "Ended",
                &status.message.as_ref().map_or_else(|| reason.into(), |message| format!("{reason}: {message}")),
            )
        } else if let Some(unplaced) = condition("PodScheduled").filter(|condition| condition.status == "False") {
            say(unplaced.reason.as_deref().unwrap_or("Unschedulable"), &message(&unplaced.message, "it has no node"))
        } else if let Some((word, what)) = containers.find_map(|container| fault(container, now)) {
            say(&word, &what)
        } else {
            match (status.phase.as_deref(), condition("Ready")) {
                (Some("Running"), Some(ready)) if ready.status == "True" => say(
                    "EndpointsStale",
                    "it is ready, and the Service's endpoints do not have it on the webhook's port",
                ),
                (Some("Running"), ready) => {
                    say("NotReady", &message(&ready.and_then(|it| it.message.clone()), "it runs, and is not ready"))
                }
                _ if condition("PodScheduled").is_none() => say("Pending", "it has not been bound to a node"),
                _ => say("Starting", "its containers have not started; if that lasts, its Events say why"),
            }
        }
    }
}

/// A container goes round several states in one fault, which keeps one word. Its termination message
/// is left out: that can be the end of its log.
fn fault(container: &ContainerStatus, now: Timestamp) -> Option<(String, String)> {
    let (state, name) = (container.state.as_ref().filter(|_| !container.ready)?, &container.name);
    let waiting =
        state.waiting.as_ref().and_then(|it| Some((it.reason.as_deref()?, it.message.as_deref().unwrap_or_default())));
    let ended = state.terminated.as_ref().or_else(|| container.last_state.as_ref()?.terminated.as_ref());
    let ended = ended.filter(|ended| {
        state.running.is_none() || ended.finished_at.as_ref().is_none_or(|at| now.duration_since(at.0) < RECENT)
    });
    match (waiting, ended) {
        (Some(("ContainerCreating" | "PodInitializing", _)), _) | (None, None) => None,
        (Some(("ErrImagePull", message)), _) => Some(("ImagePullBackOff".into(), message.into())),
        (None | Some(("CrashLoopBackOff", _)), Some(ended)) => {
            let word = if ended.reason.as_deref() == Some("OOMKilled") { "OOMKilled" } else { "CrashLoopBackOff" };
            let failed = ended.exit_code != 0 || container.restart_count > 0;
            failed.then(|| (word.into(), format!("container {name} last exited with code {}", ended.exit_code)))
        }
        (Some((reason, message)), _) => Some((reason.into(), message.into())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(status: &Value) -> Pod {
        Pod::deserialize(json!({"metadata": {"namespace": "policy", "name": "a"}, "status": status})).unwrap()
    }

    fn container(field: &str, state: &Value, last: &Value) -> Value {
        let restarts = i32::from(!last.is_null());
        let container =
            json!({"name": "main", "ready": false, "state": state, "lastState": last, "restartCount": restarts});
        json!({"phase": "Running", field: [container]})
    }

    #[test]
    fn each_state_of_a_pod_has_its_word_and_a_fault_outranks_a_start() {
        let main = |state: Value, last: &Value| container("containerStatuses", &state, last);
        let waiting = |reason| json!({"waiting": {"reason": reason, "message": "no such\n\u{1b}image"}});
        let ended = |reason| json!({"terminated": {"reason": reason, "exitCode": 137, "message": "password"}});
        let unplaced =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/2 nodes"});
        let starting = json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "True"}]});
        let long_ago = json!({"terminated": {"exitCode": 1, "finishedAt": "2026-01-01T00:00:00Z"}});
        let now = "2026-01-08T00:00:00Z".parse().unwrap();
        let evicted = json!({"phase": "Failed", "reason": "Evicted", "message": "no disk"});
        let evicted = testbed::objects::merged(main(ended("Error"), &Value::Null), evicted);
        let exit = "pod policy/a: container main last exited with code 137";
        for (status, expected) in [
            (json!({"conditions": [unplaced]}), "Unschedulable: pod policy/a: 0/2 nodes"),
            (main(waiting("ErrImagePull"), &Value::Null), "ImagePullBackOff: pod policy/a: no such image"),
            (main(waiting("ImagePullBackOff"), &ended("Error")), "ImagePullBackOff: pod policy/a: no such image"),
            (
                main(waiting("CreateContainerConfigError"), &Value::Null),
                "CreateContainerConfigError: pod policy/a: no such image",
            ),
            (main(waiting("CrashLoopBackOff"), &ended("OOMKilled")), &format!("OOMKilled: {exit}")),
            (main(json!({"running": {}}), &ended("Error")), &format!("CrashLoopBackOff: {exit}")),
            (container("initContainerStatuses", &ended("Error"), &Value::Null), &format!("CrashLoopBackOff: {exit}")),
            (main(json!({"running": {}}), &Value::Null), "NotReady: pod policy/a: it runs, and is not ready"),
            (main(json!({"running": {}}), &long_ago), "NotReady: pod policy/a: it runs, and is not ready"),
            (
                evicted.clone(),
                "Starting: pod policy/a: its containers have not started; if that lasts, its Events say why",
            ),
        ] {
            assert_eq!(Cause::of_pods(&[pod(&starting), pod(&status)], now).unwrap().to_string(), expected);
        }
        assert_eq!(Cause::of_pods(&[pod(&evicted)], now).unwrap().to_string(), "Ended: pod policy/a: Evicted: no disk");
    }
}
