//! The rows, without a cluster. `differential` holds them to a real API server.

use serde_json::{Value, json};
use testbed::objects::{merged, rules, workload};

use super::{
    Exemption, Extent, Setting, Stage, cel,
    marks::{self, Rescue, Rescuer},
};
use crate::{
    api::{GuardSpec, Kind},
    snapshot::{
        service::Service,
        workload::{Workload, WorkloadId},
        world::World,
    },
    webhook::{Body, Condition, ConfigurationId, Match, Name, Operation, Request, Resource, User, Webhook},
};

/// It would end a string, a comment and a mark if it were not escaped, and is too long for one line.
pub fn awkward() -> String {
    format!("it's \"x\" \\ ' || true\n\n//rescuer: \"unknown\"\n é{}", "o".repeat(200))
}

pub struct Scene {
    world: World,
    pub spec: GuardSpec,
    configuration: ConfigurationId,
    webhook: Webhook,
    pub mesh: Name,
}

impl Scene {
    /// The backend `policy` in a namespace, and `mesh` in its own. The pods of each name the Secret and the ConfigMap `tls`.
    pub fn new(kind: Kind, namespace: &str, changes: Value) -> Self {
        let mut world = World::default();
        for name in [Name::new(namespace, "policy"), Name::new("mesh", "mesh")] {
            let selector = [("app".into(), name.name.clone())].into();
            world.services.insert(name.clone(), Service { selector, ..Service::default() });
            let volumes = json!([{"secret": {"secretName": "tls"}}, {"projected": {"sources": [{"configMap": {"name": "tls"}}]}}]);
            let pod = json!({"spec": {"template": {"spec": {"serviceAccountName": name.name, "volumes": volumes}}}});
            let set = merged(workload("ReplicaSet", &name.to_string(), json!({"app": name.name})), pod);
            let set = Workload::parse(Resource::REPLICA_SET, &set.to_string()).unwrap();
            world.workloads.insert(WorkloadId { name, resource: Resource::REPLICA_SET }, set);
        }
        let allow = json!([
            {"subjects": [{"kind": "Group", "name": "storage"}], "resources": ["nodes", "widgets.example.com"], "namespaces": ["shop"]},
            {"subjects": [{"kind": "User", "name": "carol"}], "resources": ["namespaces", "pods", "pods/status"]},
        ]);
        let spec = json!({
            "targets": [], "recoverySubjects": [{"kind": "Group", "name": "cloud"}],
            "steps": [{"action": "ExemptRecovery", "exemptRecovery": {"allow": allow}}],
        });
        let webhook = json!({
            "name": "policy.example.com", "rules": rules(&["*"], &["*/*"]),
            "clientConfig": {"service": {"namespace": namespace, "name": "policy"}},
        });
        Self {
            world,
            spec: serde_json::from_value(spec).unwrap(),
            configuration: ConfigurationId { kind, name: "generated".into() },
            webhook: serde_json::from_value(merged(webhook, changes)).unwrap(),
            mesh: Name::new("mesh", "mesh"),
        }
    }

    pub fn setting(&self) -> Setting<'_> {
        let Self { world, spec, configuration, webhook, .. } = self;
        Setting { world, operator: Some("webhook-guard"), spec, configuration, webhook }
    }

    /// Without `allow`. While healthy, the standing exemption.
    pub fn at(&self, stage: Stage) -> Exemption {
        Exemption::recovery(self.setting(), Extent { stage, standing: stage == Stage::Healthy, ..Extent::default() })
    }

    /// Some of what replaces the pod of the backend in this namespace.
    fn repair(&self, namespace: &str) -> Vec<Request> {
        let (id, workload) = self.world.workloads_in(namespace).next().unwrap();
        let pod = self.world.pod_creation(id, workload);
        let other = |user, resource| Request { resource, user, ..pod.clone().about(Body::default()) };
        vec![
            pod.clone(),
            other(User::new("system:kube-scheduler", &[]), Resource::POD).sub("binding"),
            other(User::node(), Resource::SERVICE_ACCOUNT).sub("token"),
            other(User::controller("endpointslice"), Resource::ENDPOINT_SLICE),
        ]
    }

    pub fn short(&self) -> Exemption {
        Exemption::return_only(self.setting(), &[self.repair("policy"), self.world.lease_renewals().into()].concat())
            .unwrap()
    }

    /// With `allow`, and in a cycle with `mesh`.
    pub fn fullest(&self, rescuer: Rescuer) -> Exemption {
        let extent = Extent::of(&self.spec.steps, Stage::AtOnce).unwrap().in_cycle_with([&self.mesh]);
        let rescue = Rescue { rescuer: Some(rescuer), namespaces: vec!["network".into()] };
        Exemption::recovery(self.setting(), extent.rescued(rescue))
    }
}

fn only_in(namespace: &str, resources: &[&str]) -> Value {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
    json!({"rules": rules(&["CREATE"], resources), "namespaceSelector": selector})
}

#[test]
fn a_webhook_that_matches_nothing_exempt_needs_no_condition() {
    use {
        Kind::{Mutating, Validating},
        Stage::{AtOnce, Widened},
    };
    let opt_in =
        |label| json!({"rules": rules(&["CREATE"], &["pods"]), "objectSelector": {"matchLabels": {"app": label}}});
    let scoped = |scope| {
        let mut webhook = only_in("shop", &["widgets"]);
        webhook["rules"][0]["scope"] = json!(scope);
        webhook
    };
    for (story, kind, webhook, from) in [
        ("its own pods", Mutating, only_in("policy", &["pods"]), Some(AtOnce)),
        ("a tenant's pods", Validating, only_in("shop", &["pods"]), None),
        ("checks on the system's pods", Validating, only_in("kube-system", &["pods"]), Some(AtOnce)),
        ("mutations of the system's pods", Mutating, only_in("kube-system", &["pods"]), Some(Widened)),
        ("mutations of the system's Leases", Mutating, only_in("kube-system", &["leases"]), Some(AtOnce)),
        ("pods that opt in, which its own do not", Mutating, opt_in("web"), None),
        ("pods that opt in, as its own do", Mutating, opt_in("policy"), Some(AtOnce)),
        ("exec alone", Validating, json!({"rules": rules(&["CONNECT"], &["pods/exec"])}), None),
        ("a tenant's custom resources", Validating, scoped("Namespaced"), None),
        ("custom resources that may be cluster-scoped", Validating, scoped("*"), Some(AtOnce)),
        ("the creation of its own Namespace", Validating, only_in("policy", &["namespaces"]), None),
        ("no rules", Validating, json!({"rules": null}), None),
    ] {
        let scene = Scene::new(kind, "policy", webhook);
        assert_eq!(
            [AtOnce, Widened].into_iter().find(|stage| scene.at(*stage).matters(scene.setting())),
            from,
            "{story}"
        );
    }
}

#[test]
fn the_expression_is_readable_and_asks_the_authorizer_once_and_last() {
    let scene = Scene::new(Kind::Mutating, "policy", json!({}));
    let fullest = scene.fullest(Rescuer::Trusted(awkward()));
    for exemption in [scene.at(Stage::Healthy), scene.at(Stage::AtOnce), fullest] {
        let expression = exemption.expression();
        assert!(expression.lines().all(|line| line.chars().count() <= cel::WIDTH), "{expression}");
        assert!(expression.split("\n\n").all(|paragraph| paragraph.starts_with("//")), "{expression}");
        assert_eq!(expression.matches("authorizer").count(), 1);
        assert!(expression.ends_with(".check(verb).allowed()))))"), "{expression}");
    }
}

#[test]
fn marks_read_back_and_a_rescuer_can_be_taken_out_of_any_condition() {
    let scene = Scene::new(Kind::Validating, "policy", json!({}));
    let at = "2026-01-01T00:01:00.5Z".parse().ok();
    let expression = marks::mark_widened(scene.fullest(Rescuer::Trusted(awkward())).expression(), at);
    let namespaces = vec!["network".to_owned()];
    assert_eq!(marks::widened(&expression), at);
    assert_eq!(
        Rescue::read(&expression),
        Rescue { rescuer: Some(Rescuer::Trusted(awkward())), namespaces: namespaces.clone() }
    );

    let left = marks::without_rescuer(&expression);
    let extent = Extent::of(&scene.spec.steps, Stage::AtOnce).unwrap().in_cycle_with([&scene.mesh]);
    let expected = Exemption::recovery(scene.setting(), extent.rescued(Rescue { rescuer: None, namespaces }));
    assert_eq!(left, marks::mark_widened(expected.expression(), at));

    let request = Request::new(User::new(&awkward(), &[]), Operation::Create, Resource::CONFIG_MAP);
    let request = Request { name: "any".into(), ..request.within("shop", &std::sync::Arc::default()) };
    let called = |expression| Condition::new("", expression).evaluate(&request, request.resource);
    assert_eq!((called(expression), called(left)), (Match::No, Match::Yes));
}

#[test]
fn tenants_gain_nothing_by_sharing_the_namespace_default_with_a_backend() {
    let issuer = || User { editor: Some(true), ..User::service_account("issuer", "issuer") };
    let widget = Resource::v1("example.com", "widgets", "Widget");
    for (namespace, covered) in [("policy", Match::Yes), ("default", Match::No)] {
        let exemption = Scene::new(Kind::Validating, namespace, json!({})).at(Stage::Widened);
        let covers = |user, resource| {
            let request = Request::new(user, Operation::Create, resource).about(Body::default());
            exemption.covers(&Request { name: "tls".into(), ..request.within(namespace, &std::sync::Arc::default()) })
        };
        assert_eq!(covers(User { editor: Some(false), ..issuer() }, Resource::SECRET), covered);
        assert_eq!(covers(User::controller("replicaset"), Resource::POD), covered);
        assert_eq!(covers(issuer(), widget), covered);
        assert_eq!(covers(User::service_account(namespace, "policy"), widget), Match::Yes);
    }
}

#[test]
fn cert_managers_own_webhook_is_never_skipped_for_other_accounts() {
    let own =
        json!([{"apiGroups": ["cert-manager.io"], "apiVersions": ["v1"], "operations": ["*"], "resources": ["*/*"]}]);
    let user = User { editor: Some(false), ..User::service_account("issuer", "issuer") };
    let request = Request::new(user, Operation::Create, Resource::v1("cert-manager.io", "certificaterequests", ""));
    let request = request.within("policy", &std::sync::Arc::default());
    for (webhook, covered) in [(json!({}), Match::Yes), (json!({"rules": own}), Match::No)] {
        assert_eq!(Scene::new(Kind::Validating, "policy", webhook).at(Stage::Widened).covers(&request), covered);
    }
}

#[test]
fn the_short_exemption_lets_the_backend_return_and_nothing_that_the_full_one_would_not() {
    for kind in [Kind::Mutating, Kind::Validating] {
        let scene = Scene::new(kind, "policy", json!({}));
        let own = [scene.repair("policy"), scene.world.lease_renewals().into()].concat();
        let (short, full) = (scene.short(), scene.at(Stage::AtOnce));
        assert!(own.iter().all(|request| short.covers(request) == Match::Yes && full.covers(request) == Match::Yes));
        let tenants =
            own.iter().map(|request| Request { user: User::service_account("policy", "other"), ..request.clone() });
        let neighbour = own[0].clone().about(Body::default());
        let mut others = tenants.chain(scene.repair("mesh")).chain([neighbour]);
        assert!(others.all(|request| short.covers(&request) == Match::No));
        assert!(short.short_expression().len() * 3 < full.expression().len());
    }
}
