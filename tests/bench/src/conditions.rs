//! Hundreds of webhooks on all pods, each of which only its own match condition holds back.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{Api, VALIDATING};

use crate::{
    fleet::{Fleet, in_parallel, name},
    reactor,
    report::{self, Samples, milliseconds},
};

const SIZES: [usize; 2] = [700, 1_000];
/// These keep their selectors and block themselves, so that their outages call for an edit.
const LOST: usize = 10;
const AFTER: Duration = Duration::from_secs(1);

/// In the forms that people write. It holds for no backend's pods.
pub fn of_its_own(number: usize) -> Value {
    let expression = match number % 4 {
        0 => format!("request.namespace == 'team-{number}'"),
        1 => format!("has(object.metadata.labels) && 'inject-{number}' in object.metadata.labels"),
        2 => format!("object.metadata.?labels[?'app'].orValue('') in ['web-{number}', 'db-{number}']"),
        _ => format!("request.userInfo.groups.exists(group, group.startsWith('team-{number}:'))"),
    };
    json!([{"name": "own", "expression": expression}])
}

/// How late each step is, and the slowest answer of `/healthz` meanwhile.
fn lateness(fleet: &mut Fleet) -> (Samples, f64) {
    let cluster = fleet.cluster;
    let steps = json!([{"action": "ExemptRecovery", "after": "1s"}]);
    cluster.guard(reactor::GUARD, json!({"targets": [{"name": "*"}], "steps": steps, "restoreAfter": "0s"}));
    let (operator, done) = (cluster.operator(), AtomicBool::new(false));
    thread::scope(|scope| {
        let health = scope.spawn(|| {
            let answer = |()| {
                sleep(Duration::from_millis(20));
                let start = Instant::now();
                assert_eq!(operator.http("/healthz").0, 200);
                milliseconds(start.elapsed())
            };
            std::iter::repeat(()).take_while(|()| !done.load(Ordering::Relaxed)).map(answer).fold(0.0, f64::max)
        });
        reactor::wait_healthy(cluster);
        let mut late = Samples::default();
        for backend in 0..LOST {
            late.add(milliseconds(fleet.lose(backend..backend + 1)) - milliseconds(AFTER));
            fleet.recover(backend..backend + 1);
        }
        done.store(true, Ordering::Relaxed);
        (late, health.join().unwrap())
    })
}

pub fn measure() {
    let cluster = &crate::cluster();
    let (api, fleet): (&Api, _) = (cluster, &mut Fleet::new(cluster, LOST + SIZES[1]));
    let plain = lateness(fleet).0.percentile(100);
    for size in SIZES {
        in_parallel(LOST..LOST + size, |backend| {
            let set = |field, value| json!({"op": "add", "path": format!("/webhooks/0/{field}"), "value": value});
            let all = ["namespaceSelector", "objectSelector"].map(|selector| set(selector, json!({})));
            api.patch(VALIDATING, &name(backend), json!([all[0], all[1], set("matchConditions", of_its_own(backend))]));
        });
        let (late, health) = lateness(fleet);
        let (median, worst) = (late.median(), late.percentile(100));
        let measure = format!("Lateness of a step with `after: 1s`, among {size} webhooks with a match condition each");
        let result =
            format!("median {median:.0} ms; worst of {LOST}, {worst:.0} ms; slowest `/healthz` {health:.0} ms");
        report::row(
            &measure,
            &result,
            &format!("without the conditions: worst {plain:.0} ms"),
            Some(("≤ 200 ms", worst <= 200.0)),
        );
    }
}
