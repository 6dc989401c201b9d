//! What is worked out from the whole snapshot, and kept until what it depends on changes.

use std::collections::BTreeSet;

use crate::{
    api::Deadlock,
    deadlock::{cold_start, graph::BlockGraph},
    engine::Core,
    webhook::WebhookId,
};

#[derive(Default)]
pub struct Analysis {
    basis: (u64, BTreeSet<WebhookId>, Vec<[bool; 4]>),
    /// For each configuration in turn, those of its webhooks.
    pub deadlocks: Vec<Vec<Deadlock>>,
    pub cold_start: Option<String>,
}

impl Analysis {
    pub fn refresh(&mut self, Core { snapshot, structure, planner, .. }: &Core) {
        let basis = (*structure, planner.kept_by_owner(), cold_start::circumstances(snapshot));
        if basis != self.basis {
            let configurations = || snapshot.configurations.values().map(|tracked| &tracked.original);
            let graph = BlockGraph::new(&snapshot.world, configurations().flatten());
            let deadlocks =
                configurations().map(|all| all.iter().map(|webhook| graph.verdict(webhook)).collect()).collect();
            *self = Self { deadlocks, cold_start: cold_start::advice(snapshot, &graph, &basis.1), basis };
        }
    }
}
