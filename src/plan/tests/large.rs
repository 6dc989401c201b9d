//! Configurations that have no room for all their edits.

use serde_json::{Value, json};
use testbed::objects::rules;

use super::{Model, webhook};
use crate::{api::Stall, plan::clock::Clock, webhook::Condition};

impl Model {
    /// Under the default guard, with so many webhooks on these resources.
    fn wide(count: usize, resources: &[&str]) -> Self {
        let changes = json!({"rules": rules(&["CREATE", "UPDATE"], resources)});
        let mut model = Self::new(&(0..count).map(|it| webhook(&format!("w{it}"), &changes)).collect::<Vec<_>>());
        model.guard(&json!({}));
        model.run(1);
        model
    }

    /// How many webhooks have this condition, with this text in it.
    fn count(&self, name: &str, text: &str) -> usize {
        let webhooks = self.stored["webhooks"].as_array().unwrap().iter();
        let conditions = webhooks.filter_map(|webhook| webhook["matchConditions"].as_array()).flatten();
        conditions.filter(|it: &&Value| it["name"] == name && it["expression"].as_str().unwrap().contains(text)).count()
    }

    fn settle_in_outage(&mut self) {
        self.backend(false);
        self.run(2);
        assert!(!self.plan(), "what fits goes on fitting");
    }
}

#[test]
fn webhooks_on_everything_let_the_heartbeats_through_in_the_short_form_too() {
    let mut model = Model::wide(300, &["*/*"]);
    model.settle_in_outage();
    assert!(model.count(Condition::RECOVERY, "Shortened") > 200);
    assert_eq!(model.count(Condition::RECOVERY, "coordination.k8s.io/leases"), 300);
}

#[test]
fn the_operator_keeps_its_protection_where_there_is_room() {
    let mut model = Model::wide(250, &["pods"]);
    assert_eq!(model.count(Condition::OPERATOR, ""), 250);
    model.settle_in_outage();
    assert!(model.count(Condition::RECOVERY, "Shortened") > 0);
    assert_eq!([Condition::RECOVERY, Condition::OPERATOR].map(|name| model.count(name, "")), [250, 250]);
}

#[test]
fn a_problem_is_still_reported_between_an_assessment_and_the_next_decision() {
    let mut model = Model::wide(250, &["pods"]);
    model.settle_in_outage();
    model.planner.assess(&model.snapshot, &Clock::at(model.now));
    let last = model.planner.states.values().next().unwrap().webhooks.last().unwrap();
    assert_eq!(last.problem.as_ref().map(|problem| problem.reason), Some(Stall::EditRefused));
}
