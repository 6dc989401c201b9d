//! The undo record: the annotation that travels with every edit. Its format is a promise to users.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::fields::{Change, Field};
use crate::api::{Action, Reason};

pub const ANNOTATION: &str = "webhookguard.io/original";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    version: u32,
    /// By webhook name. Most records have one entry, and a map sets aside room for eleven.
    pub webhooks: BTreeMap<String, Box<WebhookRecord>>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub loans: BTreeSet<BorrowedField>,
}

/// What was done to one webhook, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookRecord {
    /// The backend and path, by which a renamed webhook is recognised.
    pub client: String,
    /// The names of the match conditions added.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub conditions: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<Field, Change>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<Outage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bypass: Option<ManualEdit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rescue: Option<ManualEdit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outage {
    pub since: Timestamp,
    /// What was wrong at first.
    pub reason: Reason,
    /// The signals that have seen the fault.
    pub signals: BTreeSet<Signal>,
    /// The steps that have started, by action; a second step of one action is `Action#2`.
    pub steps: BTreeMap<String, Window>,
    /// How many times the backend had just relapsed when this outage began.
    #[serde(default)]
    pub flaps: u32,
    /// When a replica announced that it will end the outage unless another objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closing: Option<Timestamp>,
    /// When a replica whose probes still fail last objected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objected: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Signal {
    Endpoints,
    Direct,
    DryRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    pub action: Action,
    pub start: Timestamp,
    /// Set once the step is spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Timestamp>,
}

/// A match condition that a person asked for. The operator keeps it until its time is up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ManualEdit {
    pub since: Timestamp,
    pub until: Timestamp,
    pub reason: String,
    pub expression: String,
}

impl ManualEdit {
    /// A rescue's `until` is this long after its timeout, so that a backend that is still down keeps the exemption.
    pub const RESCUE_LEEWAY: SignedDuration = SignedDuration::from_hours(1);
}

/// A field whose ownership an edit took from its manager, to be handed back afterwards.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BorrowedField {
    pub webhook: String,
    pub field: Field,
    pub manager: String,
    pub operation: String,
}

impl Record {
    pub fn new(webhooks: BTreeMap<String, Box<WebhookRecord>>, loans: BTreeSet<BorrowedField>) -> Self {
        Self { version: VERSION, webhooks, loans }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_str(text).map_err(|error| error.to_string())? {
            Versioned { version: VERSION } => serde_json::from_str(text).map_err(|error| error.to_string()),
            Versioned { version } => Err(format!("it has format version {version}, and this release reads {VERSION}")),
        }
    }

    /// The annotation's value, if there is anything to record.
    pub fn text(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|_| !self.webhooks.is_empty() || !self.loans.is_empty())
    }
}

impl Outage {
    pub fn in_force(&self) -> Vec<Action> {
        let open = self.steps.values().filter(|window| window.end.is_none());
        open.map(|window| window.action).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn exempts(&self) -> bool {
        self.in_force().contains(&Action::ExemptRecovery)
    }

    pub fn probed(&self) -> bool {
        self.signals.iter().any(|signal| *signal != Signal::Endpoints)
    }
}
