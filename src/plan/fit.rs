//! What to leave out when the edits would make a configuration too large to store.

use std::{collections::BTreeSet, sync::Arc};

use super::assessment::Assessment;
use crate::{
    api::{Problem, Stall},
    deadlock::{graph::BlockGraph, repair::Repair, system::heartbeats},
    exemption::{Exemption, Setting},
    snapshot::Snapshot,
    undo::{patch::Wanted, size::Size, tracked::TrackedConfiguration},
    webhook::{Condition, Request},
};

/// Edits that the backend's return does not need stop here, which leaves the owner room for its own.
const COMFORTABLE: Size = Size { object: 1 << 20, annotations: 192 << 10 };

/// Cuts `wanted` down, if it has to, and gives each webhook that loses by it a problem.
///
/// Those that block their backend's return come first, with a short exemption for just that. The operator's protection
/// stays where it is. Then as many as fit get all their edits, starting with those that hold up other backends.
pub fn cut(
    snapshot: &Snapshot,
    tracked: &TrackedConfiguration,
    cycles: &BlockGraph,
    wanted: &mut [Wanted],
    assessed: &mut [Assessment],
) {
    let size = |i: usize, wanted: &Wanted| Size::of(wanted, &tracked.original[i]);
    let total = |all: &[Wanted]| {
        all.iter().enumerate().map(|(i, it)| size(i, it)).sum::<Size>() + Size::around_webhooks(tracked)
    };
    let unedited = || wanted.iter().zip(&tracked.original).all(|(wanted, original)| wanted.webhook == *original);
    if unedited() || total(wanted).fits(Size::LIMIT) {
        return;
    }
    let mut chosen: Vec<_> = wanted.iter().enumerate().map(|(i, wanted)| only_manual(wanted, tracked, i)).collect();
    let mut used = total(&chosen);
    let mut choose = |i: usize, limit: Size, change: &dyn Fn(&Wanted) -> Wanted| {
        let choice = change(&chosen[i]);
        let with = used.less(size(i, &chosen[i])) + size(i, &choice);
        if with.fits(limit) {
            (used, chosen[i]) = (with, choice);
        }
    };
    let heartbeats = heartbeats(&snapshot.world);
    let shorts: Vec<_> =
        wanted.iter().enumerate().map(|(i, it)| short(snapshot, tracked, i, it, &heartbeats)).collect();
    for (i, short) in shorts.iter().enumerate() {
        if let Some(short) = short {
            choose(i, Size::LIMIT, &|_| short.clone());
        }
    }
    for (i, (wanted, live)) in wanted.iter().zip(&tracked.live.webhooks).enumerate() {
        if let Some(protection) = live.condition(Condition::OPERATOR).and(wanted.webhook.condition(Condition::OPERATOR))
        {
            choose(i, Size::LIMIT, &|so_far| with(so_far.clone(), protection.clone()));
        }
    }
    let ranks = wanted.iter().zip(&tracked.original).enumerate().map(|(i, (wanted, original))| {
        let down = wanted.outage.is_some();
        let stops_heartbeats = heartbeats.iter().any(|request| original.may_refuse(request));
        let in_cycle = down && cycles.cycle_victims(original).next().is_some();
        (!in_cycle, !down, !stops_heartbeats, shorts[i].is_none(), i)
    });
    for (can_wait, .., i) in ranks.collect::<BTreeSet<_>>() {
        choose(i, if can_wait { COMFORTABLE } else { Size::LIMIT }, &|_| wanted[i].clone());
    }

    let lose: Vec<_> = (0..wanted.len()).filter(|&i| chosen[i].webhook != wanted[i].webhook).collect();
    let blockers = || lose.iter().filter(|&&i| shorts[i].is_some());
    let problem = problem(lose.len(), blockers().count(), blockers().filter(|&&i| chosen[i].outage.is_none()).count());
    for i in lose {
        assessed[i].problem.get_or_insert_with(|| problem.clone());
    }
    wanted.clone_from_slice(&chosen);
}

/// What a person has placed is there already, and stays.
fn only_manual(wanted: &Wanted, tracked: &TrackedConfiguration, i: usize) -> Wanted {
    let bare = Wanted { webhook: Arc::clone(&tracked.original[i]), outage: None, ..wanted.clone() };
    let edits = [(Condition::RECOVERY, &wanted.rescue), (Condition::BYPASS, &wanted.bypass)].into_iter();
    edits.filter_map(|(name, edit)| Some(Condition::new(name, edit.as_ref()?.expression.clone()))).fold(bare, with)
}

fn with(mut wanted: Wanted, condition: Condition) -> Wanted {
    Arc::make_mut(&mut wanted.webhook).match_conditions.push(condition);
    wanted
}

/// The least of its edits that lets its backend return. Nothing if it is in no outage, or not in the way.
fn short(
    snapshot: &Snapshot,
    tracked: &TrackedConfiguration,
    i: usize,
    wanted: &Wanted,
    heartbeats: &[Request],
) -> Option<Wanted> {
    let original = &tracked.original[i];
    let spec = snapshot.guards.governing(&tracked.live, &original.name).filter(|_| wanted.outage.is_some())?.spec;
    let own =
        original.backend().service().into_iter().flat_map(|own| Repair::of_service(&snapshot.world, own).requests);
    let blocked: Vec<_> =
        own.chain(heartbeats.iter().cloned()).filter(|request| original.may_refuse(request)).collect();
    let exemption = Exemption::return_only(Setting::of(snapshot, spec, tracked, i), &blocked)?;
    let mut short = wanted.clone();
    let conditions = &mut Arc::make_mut(&mut short.webhook).match_conditions;
    conditions.retain(|condition| condition.name != Condition::OPERATOR);
    for condition in conditions.iter_mut().filter(|it| it.name == Condition::RECOVERY && wanted.rescue.is_none()) {
        *condition = Condition::new(Condition::RECOVERY, exemption.short_expression());
    }
    Some(short)
}

fn problem(cut: usize, blockers: usize, still_blocking: usize) -> Problem {
    let outcome = match (blockers, still_blocking) {
        (0, _) => String::new(),
        (_, 0) => format!("; {blockers} of them let through only what the backend's pods need in order to return"),
        _ => format!("; {still_blocking} of them still block the backend's return"),
    };
    let message = format!(
        "with all the edits the configuration would be too large to store, so {cut} of its webhooks lack some{outcome}. \
         Split the configuration, or target fewer of its webhooks"
    );
    Problem { reason: Stall::EditRefused, message }
}
