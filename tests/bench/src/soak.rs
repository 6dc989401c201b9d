//! An hour of flapping, in which nothing may grow.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;
use testbed::{Backend, Behaviour, Certificate, Cluster, VALIDATING, objects::merged};

use crate::{
    plot::{self, Chart},
    reactor,
    report::{self, Samples},
    rest, usage,
};

const MINUTES: usize = 60;
/// Each minute begins with this many faults, one every `STEP`, and each lasts `OVERLAP` steps.
const FAULTS: usize = 13;
const STEP: Duration = Duration::from_secs(2);
const OVERLAP: usize = 4;
/// The stretches of minutes that are compared. The first leaves out the warm-up.
const STRETCHES: [std::ops::Range<usize>; 2] = [5..15, MINUTES - 10..MINUTES];
const GAUGES: [&str; 4] = ["Heap and stack, MiB", "Async tasks", "Sockets", "Metric series"];

/// Seven kinds, which is prime to the number of backends, so each backend meets each kind.
fn fault(cluster: &Cluster, backend: &Backend, number: usize) {
    match number % 7 {
        0 => backend.set(Behaviour::CrashLoop),
        1 => backend.set(Behaviour::Http500),
        2 => backend.set(Behaviour::Hang),
        3 => backend.set(Behaviour::Refuse),
        4 => backend.serve(Certificate::Expired),
        // The next pod is refused until the operator acts, and has a new address.
        5 => cluster.delete("pods", &format!("{}/", backend.namespace)),
        // A name that was never used, so that whatever is kept by name would pile up.
        _ => {
            let name = format!("{}-{number}.example.com", backend.name);
            cluster.delete(VALIDATING, &backend.name);
            cluster.create(&merged(backend.manifest(), json!({"webhooks": [backend.webhook(json!({"name": name}))]})));
        }
    }
}

/// The phase may be Degraded all the same, for calls that failed in a fault too short for the probes.
fn is_restored(cluster: &Cluster) -> bool {
    cluster.list(VALIDATING, "").iter().all(|it| {
        let conditions = it["webhooks"][0]["matchConditions"].as_array();
        conditions.into_iter().flatten().all(|condition| condition["name"] != "webhookguard.io/recovery")
    })
}

pub fn measure() {
    let cluster = &crate::cluster();
    let backends = rest::backends(cluster);
    let backend = |number: usize| &backends[number % backends.len()];
    let operator = reactor::operator(cluster, "ExemptRecovery");
    let (start, mut readings, mut restored) = (Instant::now(), Vec::new(), 0);
    for minute in 0..MINUTES {
        let first = minute * FAULTS;
        for step in 0..FAULTS + OVERLAP {
            if step < FAULTS {
                fault(cluster, backend(first + step), first + step);
            }
            if let Some(mended) = step.checked_sub(OVERLAP).map(|step| backend(first + step)) {
                mended.set(Behaviour::Allow);
                mended.serve(Certificate::Valid);
            }
            sleep(STEP);
        }
        sleep(Duration::from_secs(60 * (minute as u64 + 1)).saturating_sub(start.elapsed()));
        operator.assert_running();
        restored += usize::from(is_restored(cluster));
        let series = operator.http("/metrics").1.lines().filter(|line| !line.starts_with('#')).count();
        let tasks = operator.metric("webhookguard_tasks", &[]).unwrap();
        readings.push([usage::heap_and_stack_mib(&operator), tasks, usage::sockets(&operator) as f64, series as f64]);
        eprintln!("minute {}: {:.1?}, all restored {restored} times", minute + 1, readings[minute]);
    }

    let trips = operator.metric("webhookguard_trips_total", &[]).unwrap();
    let result =
        format!("{} faults, {trips} trips; all restored at {restored} of {MINUTES} readings", MINUTES * FAULTS);
    report::row("An hour of flapping", &result, "", None);
    for (i, gauge) in GAUGES.iter().enumerate() {
        let [early, late] = STRETCHES.map(|minutes| {
            let mut samples = Samples::default();
            samples.extend(readings[minutes].iter().map(|reading| reading[i]));
            samples.median()
        });
        report::ratio(&format!("{gauge}, minutes 51 to 60"), "", late, ("minutes 6 to 15", early), 1.1);
    }
    let line = |i: usize| (1..).zip(&readings).map(|(minute, reading)| (f64::from(minute), reading[i])).collect();
    let chart = |i: usize| Chart { title: GAUGES[i], x_label: "minutes", lines: vec![("", line(i))] };
    plot::write("soak.svg", &[0, 1, 2, 3].map(chart));
}
