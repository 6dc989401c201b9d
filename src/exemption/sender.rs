//! Whom a request is from. Each sender is judged here, and written in CEL and in words, side by side.

use super::{Exemption, Setting, cel};
use crate::{
    api::{Subject, SubjectKind},
    webhook::{Match, User},
};

const CONTROL_PLANE: [&str; 3] = ["system:kube-controller-manager", "system:kube-scheduler", "system:apiserver"];
/// Those that it takes to turn a workload into endpoints.
const CONTROLLERS: [&str; 9] = [
    "daemon-set-controller",
    "deployment-controller",
    "endpoint-controller",
    "endpointslice-controller",
    "generic-garbage-collector",
    "node-controller",
    "pod-garbage-collector",
    "replicaset-controller",
    "statefulset-controller",
];

#[derive(Clone, Debug)]
pub enum Sender {
    Anyone,
    System,
    Backend,
    /// With the words for them.
    Exactly(String, Identities),
    /// The service accounts of every namespace but this one.
    AccountsOutside(String),
    /// Whoever may edit this webhook configuration, and so gains nothing by getting past it.
    Editor,
    /// An editor that is no service account. A GitOps deployer is an editor, and acts for tenants.
    Administrator,
}

#[derive(Clone, Debug, Default)]
pub struct Identities {
    users: Vec<String>,
    /// For the service accounts of whole namespaces.
    prefixes: Vec<String>,
    groups: Vec<String>,
}

impl Sender {
    pub fn control_plane() -> Self {
        Self::Exactly("the control plane".into(), Identities::users(CONTROL_PLANE))
    }

    pub fn controllers() -> Self {
        let mut who = Identities::users(CONTROL_PLANE[..2].iter().copied());
        who.users.extend(CONTROLLERS.map(|name| User::account_name("kube-system", name)));
        who.groups.push("system:nodes".into());
        Self::Exactly("the workload controllers, the scheduler or a node".into(), who)
    }

    pub fn user(name: &str) -> Self {
        Self::Exactly(format!("{name:?}"), Identities::users([name]))
    }

    pub fn subjects(subjects: &[Subject]) -> Self {
        let who = Identities::default().with_subjects(subjects);
        let users = who.users.iter().map(|user| format!("{user:?}"));
        let words: Vec<_> = users.chain(who.groups.iter().map(|group| format!("the group {group:?}"))).collect();
        Self::Exactly(words.join(" or "), who)
    }

    /// Whether it takes the API server's authorizer to recognise this sender.
    pub fn edits(&self) -> bool {
        matches!(self, Self::Editor | Self::Administrator)
    }

    pub(super) fn includes(&self, user: &User, exemption: &Exemption) -> Match {
        let starts = |prefix: &str| user.check(|| user.username.starts_with(prefix));
        let editor = user.editor.map_or(Match::Undecided, Match::from);
        match self {
            Self::Anyone => Match::Yes,
            Self::System => exemption.system.include(user),
            Self::Backend => exemption.backend.include(user),
            Self::Exactly(_, who) => who.include(user),
            Self::AccountsOutside(namespace) => starts(User::ACCOUNTS).min(!starts(&User::account_name(namespace, ""))),
            Self::Editor => editor,
            Self::Administrator => editor.min(!starts(User::ACCOUNTS)),
        }
    }

    /// It leaves out the authorizer's check, which an expression can afford only once.
    pub(super) fn cel(&self) -> String {
        match self {
            Self::Anyone | Self::Editor => "true".into(),
            Self::System => "from.system".into(),
            Self::Backend => "from.backend".into(),
            Self::Exactly(_, who) => who.cel(),
            Self::AccountsOutside(namespace) => {
                cel::all([starts_with(User::ACCOUNTS), format!("!{}", starts_with(&User::account_name(namespace, "")))])
            }
            Self::Administrator => format!("!{}", starts_with(User::ACCOUNTS)),
        }
    }

    pub fn words(&self) -> &str {
        match self {
            Self::Anyone => "anyone",
            Self::System => "the system",
            Self::Backend => "the backend",
            Self::Exactly(words, _) => words,
            Self::AccountsOutside(_) => "a service account of another namespace",
            Self::Editor => "an editor",
            Self::Administrator => "an administrator",
        }
    }
}

impl Identities {
    /// Gives a short name to what [`Self::cel`] reads.
    pub const VARIABLE: &str = r#""user": request.userInfo.?username.orValue("")"#;

    pub fn users<T: Into<String>>(names: impl IntoIterator<Item = T>) -> Self {
        Self { users: names.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// The control plane, nodes, the service accounts of `kube-system` and of these namespaces, the platform's
    /// identities, and the guard's `recoverySubjects`.
    pub fn system<'a>(namespaces: impl Iterator<Item = &'a str>, setting: Setting) -> Self {
        let (profile, nodes) = (setting.profile(), ["system:bootstrappers", "system:nodes"]);
        Self {
            prefixes: namespaces.chain(["kube-system"]).map(|namespace| User::account_name(namespace, "")).collect(),
            groups: nodes.iter().chain(profile.groups).map(ToString::to_string).collect(),
            ..Self::users(CONTROL_PLANE.iter().chain(profile.users).copied())
        }
        .with_subjects(&setting.spec.recovery_subjects)
    }

    /// The part of the system that starts pods.
    pub fn kubernetes() -> Self {
        let (prefixes, groups) = (vec![User::account_name("kube-system", "")], vec!["system:nodes".into()]);
        Self { prefixes, groups, ..Self::users(CONTROL_PLANE[..2].iter().copied()) }
    }

    fn with_subjects(mut self, subjects: &[Subject]) -> Self {
        for Subject { kind, name, namespace, .. } in subjects {
            match kind {
                SubjectKind::User => self.users.push(name.clone()),
                SubjectKind::Group => self.groups.push(name.clone()),
                SubjectKind::ServiceAccount => {
                    self.users.extend(namespace.as_ref().map(|namespace| User::account_name(namespace, name)));
                }
            }
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.users.is_empty() && self.prefixes.is_empty() && self.groups.is_empty()
    }

    fn include(&self, user: &User) -> Match {
        let listed = || {
            self.users.contains(&user.username)
                || self.prefixes.iter().any(|prefix| user.username.starts_with(prefix))
                || self.groups.iter().any(|group| user.groups.contains(group))
        };
        if self.is_empty() { Match::No } else { user.check(listed) }
    }

    pub(super) fn cel(&self) -> String {
        let Self { users, prefixes, groups } = self;
        let tests = [
            (users, cel::one_of("r.user", users)),
            (prefixes, format!("{}.exists(p, r.user.startsWith(p))", cel::list(prefixes))),
            (groups, format!("request.userInfo.?groups.orValue([]).exists(g,\n{})", cel::one_of("g", groups))),
        ];
        cel::any(tests.into_iter().filter(|(values, _)| !values.is_empty()).map(|(_, test)| test))
    }
}

fn starts_with(prefix: &str) -> String {
    format!("r.user.startsWith({})", cel::text(prefix))
}
