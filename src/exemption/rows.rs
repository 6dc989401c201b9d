//! The rows themselves. `docs/security.md` has the same table, with what each row opens.

use std::collections::BTreeSet;

use super::{
    About, Exemption, Extent, Row, RowName, Sender, Setting, Stage,
    about::{
        Field::{Group, Name as ObjectName, Namespace, Operation, Resource, Subresource},
        Term,
    },
    marks::Rescuer,
    sender::{
        Identities,
        Sender::{Administrator, Anyone, Backend, Editor, System},
    },
};
use crate::{
    api::{Allow, Kind, Labels},
    health::dry_run,
    snapshot::{EVENT_NAMESPACE, NAME_LABEL, OPERATOR, SHARED_NAMESPACE, world::World},
    webhook::{Match, Name, Request, User, Webhook},
};

/// Bounds the other backends, and the service accounts of each, that an expression names.
pub const MOST_NAMED: usize = 8;
/// Bounds the Secrets that it names, and the ConfigMaps.
const MOST_CREDENTIALS: usize = 32;

const PODS: &str = "/pods";
const NAMESPACES: &str = "/namespaces";
const GUARDS: &str = "webhookguard.io/webhookguards";
const WORKLOADS: [&str; 8] = [
    "/endpoints",
    "/serviceaccounts",
    "apps/controllerrevisions",
    "apps/daemonsets",
    "apps/deployments",
    "apps/replicasets",
    "apps/statefulsets",
    "discovery.k8s.io/endpointslices",
];
const SETTINGS: [&str; 3] = ["/configmaps", "/secrets", "/services"];
const LEASES: &str = "coordination.k8s.io/leases";
const HEARTBEATS: [&str; 3] = ["/events", LEASES, "events.k8s.io/events"];
const CLAIMS: [&str; 2] = ["/persistentvolumeclaims", "resource.k8s.io/resourceclaims"];
const CERT_MANAGER: [&str; 2] = ["acme.cert-manager.io", "cert-manager.io"];
/// cert-manager keeps a new key in a Secret with this label and a generated name until the certificate is issued.
const NEXT_KEY: &str = "cert-manager.io/next-private-key";

impl Exemption {
    /// What `webhookguard.io/recovery` lets through.
    #[allow(clippy::needless_pass_by_value, reason = "every caller makes the extent for this call")]
    pub fn recovery(setting: Setting, extent: Extent) -> Self {
        let table = Table { setting, extent: &extent, own: setting.webhook.backend().service() };
        let mut rows = never(setting.operator);
        rows.extend(table.probes());
        rows.extend(table.own_pods());
        rows.extend(table.opted_in());
        rows.extend(table.rescuer());
        rows.extend(table.own_parts());
        rows.extend(table.platform());
        rows.extend(table.ourselves());
        if extent.stage > Stage::Healthy {
            rows.extend(table.own_namespace());
            rows.extend(table.credentials());
            rows.extend(table.neighbours());
            rows.extend(table.cycle());
            rows.extend(table.allowed());
        }
        let accounts = table.own.into_iter().flat_map(|own| {
            service_accounts(setting.world, own).into_iter().map(|name| User::account_name(&own.namespace, &name))
        });
        let system = Identities::system(table.trusted_namespaces(), setting);
        Self { rescue: extent.rescue.clone(), ..Self::new(setting, rows, system, Identities::users(accounts)) }
    }

    /// A small part of [`Self::recovery`]: of the heartbeats and of what replaces the backend's pods, these requests.
    /// Nothing if there are none.
    pub fn return_only(setting: Setting, blocked: &[Request]) -> Option<Self> {
        let own = setting.webhook.backend().service().map(|own| {
            let beside = About::resources(["/endpoints", "/serviceaccounts", "discovery.k8s.io/endpointslices"]);
            let about = pods_of(setting.world, own).chain([beside]);
            row(RowName::OwnPods, format!("the return of Service {own}"), about, [System]).in_namespace(own)
        });
        let system = setting.trusted_namespaces().find(|namespace| *namespace == "kube-system");
        let heartbeats = Row {
            within: About::namespaces(system.into_iter().chain(["", "kube-node-lease"])),
            ..row(RowName::Platform, "heartbeats", [About::resources(["/nodes", LEASES])], [System])
        };
        let mut rows = vec![row(RowName::Never, "dry runs", [About::any().and(Term::DryRun)], [Anyone])];
        for mut row in own.into_iter().chain([heartbeats]) {
            let within = || blocked.iter().filter(|request| row.within.fits(request) != Match::No);
            row.about.retain(|about| within().any(|request| about.fits(request) != Match::No));
            rows.push(row);
        }
        let exemption = Self::new(setting, rows, Identities::kubernetes(), Identities::default());
        exemption.rows.iter().any(Row::skips).then_some(exemption)
    }

    /// What `webhookguard.io/operator` lets through.
    pub fn operator(setting: Setting) -> Self {
        let mut rows = never(setting.operator);
        if let Some(home) = setting.operator {
            let reports = About::resources(["events.k8s.io/events", GUARDS]);
            rows.extend([
                row(RowName::Operator, format!("anything in {home}"), [About::namespaces([home])], [System]),
                row(RowName::Operator, "Events and WebhookGuards", [reports], [operator(home)]),
            ]);
        }
        Self::new(setting, rows, Identities::system(setting.trusted_namespaces(), setting), Identities::default())
    }

    fn new(setting: Setting, mut rows: Vec<Row>, system: Identities, backend: Identities) -> Self {
        for row in &mut rows {
            row.from.retain(|sender| !(matches!(sender, Backend) && backend.is_empty()));
        }
        rows.retain(|row| !row.from.is_empty() && !row.about.is_empty());
        Self {
            rows,
            system,
            profile: setting.profile(),
            backend,
            configuration: setting.configuration.clone(),
            rescue: None,
        }
    }
}

struct Table<'a> {
    setting: Setting<'a>,
    extent: &'a Extent<'a>,
    /// The backend's Service; a URL has none.
    own: Option<&'a Name>,
}

impl Table<'_> {
    fn trusted_namespaces(&self) -> impl Iterator<Item = &str> {
        let rescued = self.extent.rescue.iter().flat_map(|rescue| &rescue.namespaces);
        self.setting.trusted_namespaces().chain(rescued.map(String::as_str))
    }

    fn mutates(&self) -> bool {
        self.setting.configuration.kind == Kind::Mutating
    }

    fn once_widened<const N: usize>(&self, senders: [Sender; N]) -> impl Iterator<Item = Sender> + use<N> {
        let widened = self.extent.stage == Stage::Widened;
        senders.into_iter().filter(move |_| widened)
    }

    /// The backend's namespace, unless tenants share it.
    fn private_namespace(&self) -> Option<&str> {
        self.own.map(|own| own.namespace.as_str()).filter(|namespace| *namespace != SHARED_NAMESPACE)
    }

    fn rescuer_is(&self) -> Option<&Rescuer> {
        self.extent.rescue.as_ref()?.rescuer.as_ref()
    }

    /// A dead webhook would hide those behind it from whoever probes them.
    fn probes(&self) -> impl Iterator<Item = Row> {
        let rescuer = self.rescuer_is().and_then(Rescuer::user).map(|user| (RowName::Rescuer, Sender::user(user)));
        let probers = self.setting.operator.map(|home| (RowName::Probe, operator(home))).into_iter().chain(rescuer);
        probers.map(|(name, prober)| row(name, "the dry run that probes other webhooks", [probe_past()], [prober]))
    }

    fn own_pods(&self) -> Option<Row> {
        let own = self.own?;
        let words = format!("the pods of Service {own}, and bindings and evictions in its namespace");
        Some(row(RowName::OwnPods, words, pods_of(self.setting.world, own), [System, Backend]).in_namespace(own))
    }

    /// Every pod that reaches such a webhook has asked for it, and would start without what it asked for.
    fn opted_in(&self) -> Option<Row> {
        let opts_in = self.mutates() && !self.setting.webhook.object_selector.opt_in_labels().is_empty();
        let creation = About::resources([PODS]).with(Subresource, [""]).with(Operation, ["CREATE"]);
        opts_in.then(|| row(RowName::Never, "any other new pod, since it opted in by label", [creation], [Anyone]))
    }

    fn rescuer(&self) -> Option<Row> {
        match self.rescuer_is()? {
            Rescuer::Trusted(user) => Some(row(RowName::Rescuer, "anything", [About::any()], [Sender::user(user)])),
            Rescuer::Untrusted(_) => None,
            Rescuer::Unknown => {
                let about = [About::resources(["authentication.k8s.io/selfsubjectreviews"]), probe_past()];
                Some(row(RowName::Probe, "asking who one is, and probing other webhooks", about, [Editor]))
            }
        }
    }

    fn own_parts(&self) -> Option<Row> {
        let own = self.own?;
        let outage = self.extent.stage > Stage::Healthy;
        let kinds =
            WORKLOADS.into_iter().chain(SETTINGS).chain(HEARTBEATS).chain(CLAIMS.into_iter().filter(|_| outage));
        let words = format!(
            "workloads, Services, endpoints, ServiceAccounts, Secrets, ConfigMaps, {}Leases and Events in {}",
            if outage { "claims, " } else { "" },
            own.namespace
        );
        Some(row(RowName::OwnParts, words, [About::resources(kinds)], [System, Backend, Editor]).in_namespace(own))
    }

    fn own_namespace(&self) -> Option<Row> {
        let own = self.own?;
        let about = [
            About::any().without(Resource, [PODS, NAMESPACES]),
            About::any().with(Operation, ["DELETE"]),
            About::resources([NAMESPACES]).with(Subresource, ["finalize", "status"]).and(Term::KeepsLabels),
        ];
        let others = self.once_widened([System, Editor]).filter(|_| own.namespace != SHARED_NAMESPACE);
        let words = format!("any kind but pods in {}, deletions there, and that Namespace's removal", own.namespace);
        Some(row(RowName::OwnNamespace, words, about, [Backend].into_iter().chain(others)).in_namespace(own))
    }

    fn credentials(&self) -> Option<Row> {
        let (own, namespace) = (self.own?, self.private_namespace()?);
        let workloads = || self.setting.world.serving(own).into_iter().map(|(_, workload)| workload);
        let named = |resource, names: BTreeSet<&String>| {
            let names: Vec<_> = names.into_iter().take(MOST_CREDENTIALS).cloned().collect();
            (!names.is_empty()).then(|| About::resources([resource]).with(ObjectName, names))
        };
        let mut about = Vec::new();
        about.extend(named("/secrets", workloads().flat_map(|workload| &workload.secrets).collect()));
        about.extend(named("/configmaps", workloads().flat_map(|workload| &workload.config_maps).collect()));
        let mut words = format!("the Secrets and ConfigMaps in {namespace} that the backend's pods name");
        // That webhook records who asked for a certificate, and checks who approves it.
        if !is_cert_managers(self.setting.webhook) {
            about.push(About::any().with(Group, CERT_MANAGER));
            about.push(About::resources(["/secrets"]).and(Term::Labelled([(NEXT_KEY.into(), "true".into())].into())));
            words += ", and cert-manager's objects there";
        }
        Some(row(RowName::Credentials, words, about, [Sender::AccountsOutside(namespace.into())]).in_namespace(own))
    }

    fn neighbours(&self) -> Option<Row> {
        let words = format!("the other pods in {}", self.private_namespace()?);
        let from = self.once_widened([System]);
        Some(row(RowName::Neighbours, words, [About::resources([PODS])], from).in_namespace(self.own?))
    }

    fn cycle(&self) -> Option<Row> {
        let others = &self.extent.cycle;
        let namespaces = About::namespaces(others.iter().map(|other| other.namespace.as_str()));
        let pods = others.iter().filter_map(|other| {
            Some(labelled_pods(self.setting.world, other)?.with(Namespace, [other.namespace.clone()]))
        });
        let about = [About::resources(WORKLOADS)].into_iter().chain(placements()).chain(pods);
        let names: Vec<_> = others.iter().map(ToString::to_string).collect();
        let words = format!("the pods of {}, and workloads, endpoints and tokens beside them", names.join(" and "));
        (!others.is_empty())
            .then(|| Row { within: namespaces, ..row(RowName::Cycle, words, about, [Sender::controllers()]) })
    }

    /// The Platform and Cluster rows.
    fn platform(&self) -> Vec<Row> {
        let namespaces: BTreeSet<_> = self.trusted_namespaces().chain(["kube-node-lease"]).collect();
        let names = namespaces.iter().copied().collect::<Vec<_>>().join(", ");
        // What skips a mutating webhook stays wrong for good.
        if self.mutates() && !self.extent.standing && self.extent.stage < Stage::Widened {
            return self.what_cannot_wait(&namespaces, &names);
        }
        let about = [About::namespaces(namespaces).without(Resource, [NAMESPACES]), About::resources(["/nodes"])];
        let from = [System, Backend].into_iter().chain(self.once_widened([Administrator]));
        let cluster = About::namespaces([""]).without(Resource, [NAMESPACES]);
        vec![
            row(RowName::Platform, format!("Nodes, and anything in {names}"), about, from),
            row(RowName::Cluster, "cluster-scoped objects other than Namespaces", [cluster], [System, Backend]),
        ]
    }

    fn what_cannot_wait(&self, namespaces: &BTreeSet<&str>, names: &str) -> Vec<Row> {
        let within = About::namespaces(namespaces.iter().copied().chain([""])).without(Resource, [NAMESPACES]);
        let mut urgent = vec![
            About::resources(HEARTBEATS.into_iter().chain(["/bindings", "/nodes"])),
            // Reviews are stored nowhere, and kubelets and aggregated servers answer nothing without them.
            About::any().with(Group, ["authentication.k8s.io", "authorization.k8s.io", "certificates.k8s.io"]),
            About::any().with(Subresource, ["binding", "eviction", "status", "token"]),
            About::any().with(Operation, ["DELETE"]),
        ];
        urgent.extend(self.setting.operator.map(|home| {
            let labels = Labels::from([(NAME_LABEL.into(), OPERATOR.into())]);
            whole_pods().with(Namespace, [home.to_owned()]).and(Term::Labelled(labels))
        }));
        let words = format!(
            "what cannot wait (Leases, Nodes, Events, tokens, certificate requests, status, bindings, deletions, the \
             operator's pods), cluster-scoped or in {names}"
        );
        // A controller manager that uses no service accounts makes every workload's pods under its own name.
        let own_writes = About::any().without(Resource, [PODS]).without(Group, ["apps", "batch"]);
        vec![
            Row { within: within.clone(), ..row(RowName::Platform, words, urgent, [System, Backend]) },
            Row {
                within,
                ..row(RowName::Platform, "all but workloads there", [own_writes], [Sender::control_plane()])
            },
        ]
    }

    /// A guard stays editable, and WebhookGuard upgradable, during the outage that it handles.
    fn ourselves(&self) -> impl Iterator<Item = Row> {
        let install = self.setting.operator.filter(|_| self.extent.stage > Stage::Healthy).map(|home| {
            let kept = self.own.is_some_and(|own| own.namespace == home).then_some(NAMESPACES);
            let rbac = |namespace| About::namespaces([namespace]).with(Group, ["rbac.authorization.k8s.io"]);
            let about = [
                About::namespaces([home]).without(Resource, [PODS].into_iter().chain(kept)),
                rbac("").with(ObjectName, [OPERATOR, "webhook-guard-uninstall"]),
                rbac(EVENT_NAMESPACE).with(ObjectName, ["webhook-guard-events"]),
                About::resources(["apiextensions.k8s.io/customresourcedefinitions"])
                    .with(ObjectName, ["webhookguards.webhookguard.io"]),
            ];
            row(RowName::Ourselves, "the objects of WebhookGuard's install", about, [Administrator])
        });
        [row(RowName::Ourselves, "WebhookGuards", [About::resources([GUARDS])], [Editor])].into_iter().chain(install)
    }

    fn allowed(&self) -> impl Iterator<Item = Row> {
        // Whoever creates a Namespace of that name becomes the backend.
        let claim = self.own.filter(|_| !self.extent.allow.is_empty()).map(|own| {
            let about = About::resources([NAMESPACES]).with(Subresource, [""]).without(Operation, ["DELETE"]);
            let words = format!("creating or changing the Namespace {}, unless a rescuer does", own.namespace);
            row(RowName::Never, words, [about], [Anyone]).in_namespace(own)
        });
        claim.into_iter().chain(self.extent.allow.iter().map(|Allow { subjects, resources, namespaces }| {
            let mut words = resources.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            let mut within = About::any();
            if !namespaces.is_empty() {
                words = format!("{words}, cluster-scoped or in {}", namespaces.join(", "));
                within = About::namespaces(namespaces.iter().map(String::as_str).chain([""]));
            }
            Row {
                within,
                ..row(RowName::Allowed, words, resources.iter().map(About::named), [Sender::subjects(subjects)])
            }
        }))
    }
}

impl Row {
    fn in_namespace(self, of: &Name) -> Self {
        Self { within: About::namespaces([of.namespace.as_str()]), ..self }
    }
}

fn row(
    name: RowName,
    words: impl Into<String>,
    about: impl IntoIterator<Item = About>,
    from: impl IntoIterator<Item = Sender>,
) -> Row {
    let (about, from) = (about.into_iter().collect(), from.into_iter().collect());
    Row { name, words: words.into(), within: About::any(), about, from }
}

/// A probe must reach the webhook to say anything.
fn never(home: Option<&str>) -> Vec<Row> {
    let dry_run = || About::any().and(Term::DryRun);
    let about = [
        About::any().with(Subresource, ["attach", "ephemeralcontainers", "exec"]),
        dry_run().with(ObjectName, [dry_run::NAME]),
    ];
    let others = [dry_run().without(ObjectName, [dry_run::PAST_EXEMPTED])];
    vec![
        row(RowName::Never, "exec, attach, ephemeral containers and probes", about, [Anyone]),
        row(RowName::Never, "dry runs", others, home.map(operator)),
    ]
}

fn probe_past() -> About {
    About::any().and(Term::DryRun).with(ObjectName, [dry_run::PAST_EXEMPTED])
}

fn operator(home: &str) -> Sender {
    Sender::Exactly("the operator".into(), Identities::users([User::account_name(home, OPERATOR)]))
}

fn pods_of(world: &World, service: &Name) -> impl Iterator<Item = About> {
    placements().into_iter().chain(labelled_pods(world, service))
}

/// The requests about pods that carry no labels to tell them by.
fn placements() -> [About; 2] {
    [About::resources(["/bindings"]), About::resources([PODS]).with(Subresource, ["binding", "eviction"])]
}

/// The requests that carry a whole pod.
fn whole_pods() -> About {
    About::resources([PODS]).with(Subresource, ["", "resize", "status"])
}

fn labelled_pods(world: &World, service: &Name) -> Option<About> {
    let selector = &world.services.get(service).filter(|service| !service.selector.is_empty())?.selector;
    let pods = whole_pods().and(Term::Labelled(selector.clone()));
    let accounts = service_accounts(world, service);
    Some(if accounts.is_empty() { pods } else { pods.and(Term::RunsAs(accounts)) })
}

/// Those that a Service's pods run as. Too many count as none known.
fn service_accounts(world: &World, service: &Name) -> Vec<String> {
    let accounts: BTreeSet<_> =
        world.serving(service).into_iter().filter_map(|(_, workload)| workload.pod.account.as_deref()).collect();
    if accounts.len() > MOST_NAMED { Vec::new() } else { accounts.into_iter().map(String::from).collect() }
}

fn is_cert_managers(webhook: &Webhook) -> bool {
    let mut groups = webhook.rules.iter().flat_map(|rule| &rule.api_groups);
    webhook.name == "webhook.cert-manager.io" || groups.all(|group| CERT_MANAGER.contains(&group.as_str()))
}
