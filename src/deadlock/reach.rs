//! Whose repairs each webhook matches, without trying every webhook on every backend.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::{index::LabelIndex, repair::Repair};
use crate::{
    api::Labels,
    webhook::{Request, Requests, Truths, Webhook},
};

/// Up to this many backends, trying each is quicker than indexing them all.
const FEW: usize = 4;

/// Sets of backends, by their positions.
#[derive(Debug, Default)]
pub struct Reach {
    /// Of each, it matches a request or may. That is certain but for the `untried`.
    pub possible: FixedBitSet,
    pub untried: FixedBitSet,
    /// It surely matches no others.
    pub sure_at_most: FixedBitSet,
}

pub struct RepairIndex<'a> {
    namespaces: LabelIndex,
    steps: Vec<Step<'a>>,
}

/// The same request of every repair.
struct Step<'a> {
    sample: &'a Request,
    objects: LabelIndex,
    requests: Requests<'a>,
    /// By expression, since many webhooks can share one.
    evaluated: BTreeMap<&'a str, Truths>,
}

impl<'a> RepairIndex<'a> {
    pub fn new(repairs: &'a [Repair]) -> Self {
        let none = Labels::new();
        let requests = |step: usize| repairs.iter().map(move |repair| &repair.requests[step]);
        let steps = repairs.iter().take(1).flat_map(|first| &first.requests).enumerate().map(|(step, sample)| Step {
            sample,
            objects: requests(step).map(|request| request.object.as_ref().map_or(&none, |it| &*it.labels)).collect(),
            requests: Requests::new(requests(step).collect()),
            evaluated: BTreeMap::new(),
        });
        Self { namespaces: requests(0).map(|request| &*request.namespace_labels).collect(), steps: steps.collect() }
    }

    pub fn reach(&mut self, webhook: &'a Webhook) -> Reach {
        let namespaces = self.namespaces.select(&webhook.namespace_selector);
        let mut reach = Reach::default();
        for step in self.steps.iter_mut().filter(|step| webhook.has_rule_for(step.sample)) {
            let mut possible = step.objects.select(&webhook.object_selector);
            possible.intersect_with(&namespaces);
            let mut sure = possible.clone();
            for condition in webhook.owners_conditions() {
                if possible.count_ones(..) <= FEW {
                    reach.untried.union_with(&possible);
                    break;
                }
                let Truths { yes, no, untried } =
                    step.evaluated.entry(&condition.expression).or_insert_with(|| step.requests.evaluate(condition));
                possible.difference_with(no);
                sure &= &possible & &(&*yes | untried);
                reach.untried.extend(possible.intersection(untried).filter(|backend| !yes[*backend]));
            }
            reach.possible.union_with(&possible);
            reach.sure_at_most.union_with(&sure);
        }
        reach
    }
}
