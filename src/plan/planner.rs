//! From each webhook's assessment to the one patch for its configuration.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    assessment::Assessment,
    clock::Clock,
    fit,
    pacing::Pacing,
    relax::{self, StepsInForce},
    standing,
};
use crate::{
    api::{Health, Stall},
    deadlock::{graph::BlockGraph, operator_needs::Needs},
    exemption::{Setting, marks},
    health::findings::Findings,
    snapshot::Snapshot,
    undo::{
        patch::{Additions, Patch, Wanted},
        record::{Outage, Signal},
        tracked::TrackedConfiguration,
    },
    webhook::{Backend, Condition, ConfigurationId, WebhookId},
};

/// What is remembered of one configuration between decisions.
#[derive(Debug, Default)]
pub struct ConfigurationState {
    /// In the order of the configuration's webhooks when it was last assessed.
    pub webhooks: Vec<Assessment>,
    pub pacing: Pacing,
}

#[derive(Debug, Default)]
pub struct Planner {
    pub findings: Findings,
    pub states: BTreeMap<ConfigurationId, ConfigurationState>,
    /// Who blocks whom among the backends that are down.
    pub cycles: BlockGraph,
    /// When a step may next fall due, for each configuration that is in an outage.
    pub due: BTreeMap<ConfigurationId, Timestamp>,
    /// How many edits others have reverted.
    pub reverts: u64,
}

impl Planner {
    /// Judges every webhook's health, and moves its outage on.
    pub fn assess(&mut self, snapshot: &Snapshot, clock: &Clock) {
        self.states.retain(|id, _| snapshot.configurations.contains_key(id));
        self.due.clear();
        let mut down = Vec::new();
        for (id, tracked) in &snapshot.configurations {
            if self.assess_one(snapshot, id, clock) {
                let assessed = self.webhooks(id).iter().zip(&tracked.original);
                down.extend(assessed.filter(|(assessment, _)| assessment.troubled()).map(|(_, webhook)| webhook));
            }
        }
        self.cycles = BlockGraph::new(&snapshot.world, down);
    }

    /// Says whether enough is known to assess the configuration.
    pub fn assess_one(&mut self, snapshot: &Snapshot, id: &ConfigurationId, clock: &Clock) -> bool {
        let Some(tracked) = snapshot.configurations.get(id).filter(|tracked| snapshot.knows(tracked)) else {
            return false;
        };
        let state = self.states.entry(id.clone()).or_default();
        let mut earlier: BTreeMap<_, _> = state.webhooks.drain(..).map(|it| (it.name.clone(), it)).collect();
        let deadline = clock.deadline_of(|clock| {
            state.webhooks.reserve_exact(tracked.original.len());
            state.webhooks.extend(tracked.original.iter().map(|webhook| {
                Assessment::new(snapshot, &self.findings, tracked, webhook, earlier.remove(&webhook.name), clock)
            }));
        });
        if state.webhooks.iter().any(Assessment::troubled) {
            self.due.insert(id.clone(), deadline);
        }
        true
    }

    /// The patches to send now, for the configurations as they were just assessed.
    pub fn decide(&mut self, snapshot: &Snapshot, clock: &Clock) -> Vec<(ConfigurationId, Patch)> {
        let needs = Needs::new(snapshot);
        let ids = snapshot.configurations.keys();
        ids.filter_map(|id| self.decide_one(snapshot, id, &needs, clock).map(|patch| (id.clone(), patch))).collect()
    }

    pub fn decide_one(
        &mut self,
        snapshot: &Snapshot,
        id: &ConfigurationId,
        needs: &Needs,
        clock: &Clock,
    ) -> Option<Patch> {
        let tracked = snapshot.configurations.get(id).filter(|tracked| snapshot.knows(tracked))?;
        let ConfigurationState { webhooks, pacing } = self.states.get_mut(id)?;
        let yields = pacing.reverts.yields_to_older_release(webhooks.iter().any(Assessment::troubled), clock);
        let mut want = |overwrites: bool| -> Vec<Wanted> {
            let decision = Decision { snapshot, tracked, cycles: &self.cycles, needs, overwrites, yields, clock };
            let mut wanted: Vec<_> = webhooks.iter_mut().enumerate().map(|(i, it)| decision.wanted(i, it)).collect();
            fit::cut(snapshot, tracked, &self.cycles, &mut wanted, webhooks);
            wanted
        };
        let mut wanted = want(pacing.reverts.owner_overwrites());
        let mut patch = tracked.patch(&wanted);
        if pacing.reverts.judge(patch.as_ref(), clock) {
            self.reverts += 1;
            wanted = want(pacing.reverts.owner_overwrites());
            patch = tracked.patch(&wanted);
        }

        let problem = pacing.problem(patch.as_ref(), clock);
        for ((assessment, wanted), live) in webhooks.iter_mut().zip(&wanted).zip(&tracked.live.webhooks) {
            let down = wanted.outage.is_some() && assessment.verdict.health != Health::Available;
            let concerns = |reason| match reason {
                // An owner may do as it likes while nobody waits for the edit.
                Stall::EditReverted => down || wanted.bypass.is_some() || wanted.rescue.is_some(),
                _ => wanted.webhook != *live || tracked.entry(&live.name).is_some(),
            };
            if assessment.problem.is_none() {
                assessment.problem = problem.clone().filter(|problem| concerns(problem.reason));
            }
        }
        sendable(tracked, wanted, patch?, pacing, clock)
    }

    /// Whether a step has started that the record does not have.
    pub fn step_is_due(&self, snapshot: &Snapshot, id: &ConfigurationId) -> bool {
        self.webhooks(id).iter().any(|assessment| {
            let recorded = snapshot.configurations.get(id).and_then(|tracked| tracked.outage(&assessment.name));
            let mut steps = assessment.tracker.outage.iter().flat_map(|outage| outage.steps.keys());
            steps.any(|key| recorded.is_none_or(|recorded| !recorded.steps.contains_key(key)))
        })
    }

    /// Whether some edit is on its way. Reads that can wait do.
    pub fn editing(&self) -> bool {
        self.states.values().any(|state| state.pacing.in_flight)
    }

    /// Where probes have to tell of a recovery, when one was sent matters as well as what it found.
    pub fn awaits_an_answer(&self) -> bool {
        self.states.values().flat_map(|state| &state.webhooks).any(|assessment| {
            assessment.troubled()
                && assessment.verdict.health != Health::Available
                && !assessment.verdict.signals.contains(&Signal::Endpoints)
        })
    }

    /// The backends that are in an outage, or that a probe has just failed on.
    pub fn suspects(&self, snapshot: &Snapshot) -> BTreeSet<Backend> {
        let Findings { direct, dry_run, reached } = &self.findings;
        let troubled = self.states.iter().flat_map(|(id, state)| {
            state
                .webhooks
                .iter()
                .filter(|assessment| assessment.troubled())
                .map(|assessment| id.webhook(&assessment.name))
        });
        let failed = dry_run.iter().filter(|(_, finding)| finding.failures > 0).map(|(id, _)| id.clone());
        let backends = troubled.chain(failed).filter_map(|id| Some(snapshot.webhook(&id)?.backend()));
        let unanswered = direct.iter().filter(|(id, finding)| finding.is_evidence(reached.contains_key(&id.backend)));
        backends.chain(unanswered.map(|(id, _)| &id.backend)).cloned().collect()
    }

    /// The webhooks whose standing edits are left to their owners.
    pub fn kept_by_owner(&self) -> BTreeSet<WebhookId> {
        let all = self.states.iter().flat_map(|(id, state)| state.webhooks.iter().map(move |it| (id, it)));
        all.filter(|(_, assessment)| assessment.kept_by_owner).map(|(id, it)| id.webhook(&it.name)).collect()
    }

    pub fn webhooks(&self, id: &ConfigurationId) -> &[Assessment] {
        self.states.get(id).map_or(&[], |state| &state.webhooks)
    }

    /// Takes note of a new version of a configuration.
    pub fn observe(&mut self, snapshot: &Snapshot, id: &ConfigurationId, earlier: &TrackedConfiguration) {
        if let Some((now, state)) = snapshot.configurations.get(id).zip(self.states.get_mut(id)) {
            state.pacing.observe(earlier, now);
        }
    }

    /// A changed guard deserves a fresh try.
    pub fn reset_backoff(&mut self) {
        self.states.values_mut().for_each(|state| state.pacing.reset_backoff());
    }

    /// Call it when a watch is lost.
    pub fn doubt(&mut self) {
        self.findings.doubt();
        self.states.values_mut().flat_map(|state| &mut state.webhooks).for_each(|it| it.tracker.doubt());
    }

    /// Call it when a backend changes while no plan can be made.
    pub fn missed_a_change(&mut self, id: &ConfigurationId) {
        self.states.get_mut(id).into_iter().flat_map(|state| &mut state.webhooks).for_each(|it| it.tracker.look_away());
    }
}

/// What the webhooks of one configuration are decided from.
struct Decision<'a> {
    snapshot: &'a Snapshot,
    tracked: &'a TrackedConfiguration,
    cycles: &'a BlockGraph,
    needs: &'a Needs,
    /// Whether the owner removes standing edits as a matter of course.
    overwrites: bool,
    yields: bool,
    clock: &'a Clock,
}

impl Decision<'_> {
    fn wanted(&self, i: usize, assessment: &mut Assessment) -> Wanted {
        let Self { snapshot, tracked, clock, .. } = *self;
        let webhook = &tracked.original[i];
        let guard = snapshot.guards.governing(&tracked.live, &webhook.name);
        let stored =
            tracked.live.webhooks[i].condition(Condition::RECOVERY).and_then(|it| marks::widened(&it.expression));
        let in_force = guard.as_ref().map(|guard| StepsInForce {
            spec: guard.spec,
            outage: assessment.tracker.outage.as_ref(),
            widened: assessment.widened(guard.spec, stored, clock),
            cycle: if assessment.troubled() { self.cycles.cycle_victims(webhook).collect() } else { Vec::new() },
            protect_operator: guard.spec.protect_operator && self.needs.blocked_by(webhook),
            yields: self.yields,
        });
        let enforced = in_force.as_ref().filter(|_| guard.is_some_and(|guard| guard.enforces()));
        let well = assessment.answers && !assessment.troubled();
        let (mut wanted, problem) = relax::wanted(snapshot, tracked, i, enforced, well, clock);
        let nothing_to_exempt = in_force.is_some_and(|in_force| {
            in_force.outage.is_some_and(Outage::exempts)
                && wanted.webhook.condition(Condition::RECOVERY).is_none()
                && in_force.exemption(Setting::of(snapshot, in_force.spec, tracked, i), None, false).is_none()
        });
        (assessment.nothing_to_exempt, assessment.problem) = (nothing_to_exempt, problem);
        assessment.kept_by_owner = standing::leave_to_owner(&mut wanted, tracked, i, self.overwrites);
        wanted
    }
}

/// As much of the patch as may go now. An edit that is refused or fought over holds up neither a
/// milder one nor a restore.
fn sendable(
    tracked: &TrackedConfiguration,
    mut wanted: Vec<Wanted>,
    mut patch: Patch,
    pacing: &Pacing,
    clock: &Clock,
) -> Option<Patch> {
    for most in [Additions::Conditions, Additions::None] {
        if pacing.holds_back(&patch, clock) {
            wanted.iter_mut().enumerate().for_each(|(i, wanted)| relax::limit(wanted, tracked, i, most));
            patch = tracked.patch(&wanted).filter(|it| it.withdraws || (it.adds() && most == Additions::Conditions))?;
        }
    }
    pacing.may_send(tracked, &patch, clock).then_some(patch)
}
