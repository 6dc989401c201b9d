//! How `audit` grows with its input.

use std::{fs, process::Command, time::Instant};

use serde_json::{Value, json};
use testbed::{Authority, Certificate, objects::merged};

use crate::{
    conditions,
    fleet::manifests,
    report::{self, Samples, milliseconds},
};

const SIZES: [usize; 2] = [200, 2_000];
const TURNS: usize = 5;

struct Case {
    what: &'static str,
    arguments: &'static [&'static str],
    /// What the backend of this number has in the place of its webhook's selectors, if anything.
    webhook: fn(usize) -> Option<Value>,
    /// Whether each backend has a namespace to itself, and not a twentieth of one.
    apart: bool,
    /// The output has this at least once for each webhook.
    sign: &'static str,
}

const HALF: Case = Case {
    what: "half of them in one cycle",
    arguments: &["-o", "json"],
    webhook: |backend| (backend % 2 == 0).then(|| json!({})),
    apart: false,
    sign: "\"self-deadlock\"",
};
const FIX: Case =
    Case { what: "all in one cycle", arguments: &["--fix"], webhook: |_| Some(json!({})), sign: "NotIn", ..HALF };
const CASES: [Case; 4] = [
    HALF,
    Case {
        what: "each held back by a match condition of its own",
        webhook: |backend| Some(json!({"matchConditions": conditions::of_its_own(backend)})),
        sign: "\"single-replica\"",
        ..HALF
    },
    FIX,
    Case { what: "all in one cycle, each in a namespace of its own", apart: true, ..FIX },
];

fn dump(case: &Case, size: usize) -> String {
    let bundle = Authority::new(Certificate::Valid).bundle();
    let backend = |backend: usize| {
        let number = if case.apart { backend * 100 } else { backend };
        let mut objects = manifests(number, "Deployment", &bundle);
        if let Some(changes) = (case.webhook)(backend) {
            let webhook = &mut objects[2]["webhooks"][0];
            *webhook =
                merged(merged(webhook.take(), json!({"namespaceSelector": null, "objectSelector": null})), changes);
        }
        objects
    };
    let items: Value = (0..size).flat_map(backend).collect();
    format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items}))
}

pub fn measure() {
    let output = crate::file("audit.out");
    for case in &CASES {
        let paths = SIZES.map(|size| crate::file(&format!("dump-{size}.json")));
        SIZES.iter().zip(&paths).for_each(|(size, path)| fs::write(path, dump(case, *size)).unwrap());
        let [mut times, mut peaks]: [[Samples; 2]; 2] = Default::default();
        for i in (0..TURNS).flat_map(|_| 0..SIZES.len()) {
            let mut command = Command::new("time");
            command.args(["--format", "%M"]).arg(crate::file("webhook-guard")).args(["audit", "-f"]).arg(&paths[i]);
            command.args(case.arguments).stdout(fs::File::create(&output).unwrap());
            let start = Instant::now();
            let errors = String::from_utf8(command.output().unwrap().stderr).unwrap();
            times[i].add(milliseconds(start.elapsed()));
            assert!(fs::read_to_string(&output).unwrap().matches(case.sign).count() >= SIZES[i], "{errors}");
            peaks[i].add(errors.lines().last().unwrap().parse::<f64>().unwrap() / 1024.0);
        }
        for (what, unit, [small, large]) in [("time", "ms", times), ("peak memory", "MiB", peaks)] {
            let measure = format!("`audit {}` of 2,000 webhooks, {}: {what}", case.arguments.join(" "), case.what);
            report::ratio(&measure, unit, large.median(), ("of 200", small.median()), 12.0);
        }
    }
}
