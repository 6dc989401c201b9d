//! How much memory workloads may take. Tenants decide how many there are, and how large.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    Snapshot,
    interest::{Concern, Interest},
    workload::WorkloadId,
};
use crate::webhook::Resource;

const MIB: usize = 1 << 20;
/// The allowances are checked each time that this much has been stored.
pub const STEP: usize = MIB / 2;

/// Each has an allowance of its own, so that tenants cannot crowd out a backend or a node agent.
#[derive(Clone, Copy, PartialEq)]
enum Pool {
    Named,
    DaemonSets,
    Others,
}

/// The workloads to drop: of a pool that is too full the largest, and a backend's or the operator's last.
pub fn excess(snapshot: &Snapshot, interest: &Interest) -> Vec<WorkloadId> {
    let world = &snapshot.world;
    let pool_of = |id: &WorkloadId| match interest.concern(&id.name.namespace) {
        Some(Concern::Named) => Pool::Named,
        _ if id.resource == Resource::DAEMON_SET => Pool::DaemonSets,
        _ => Pool::Others,
    };
    let named = 6 * MIB + world.services.len() * MIB / 32;
    let mut dropped = Vec::new();
    for (pool, allowance) in [(Pool::Named, named), (Pool::DaemonSets, 2 * MIB), (Pool::Others, 12 * MIB)] {
        let members = || world.workloads.iter().filter(|(id, _)| pool_of(id) == pool).map(|(id, it)| (id, it.weight()));
        let mut used: usize = members().map(|(_, weight)| weight).sum();
        if used <= allowance {
            continue;
        }
        let behind = world.services.keys().flat_map(|service| world.workloads_behind(service));
        let needed: BTreeSet<_> =
            behind.chain(world.workloads_in(&snapshot.home.namespace)).map(|(id, _)| id).collect();
        let mut members: Vec<_> = members().collect();
        members.sort_by_cached_key(|(id, weight)| (needed.contains(id), Reverse(*weight)));
        let over = members.into_iter().take_while(|(_, weight)| {
            used -= weight;
            used + weight > allowance
        });
        dropped.extend(over.map(|(id, _)| id.clone()));
    }
    dropped
}
