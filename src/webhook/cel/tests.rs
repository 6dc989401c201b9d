use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;

use super::{Inputs, Value, evaluate, parse};

fn truth(source: &str) -> Option<bool> {
    let lookup = |name: &str| match name {
        "pod" => json!({"labels": {"app": "web"}, "name": Value::UNKNOWN, "ports": [80, 443]}).into(),
        "open" => json!({"kind": "Pod", Value::UNKNOWN: Value::UNKNOWN}).into(),
        _ => Value::Unknown,
    };
    evaluate(&parse(source)?, &lookup)
}

#[test]
fn truths_hold_and_their_negations_do_not() {
    for source in [
        "!!true",
        "1 + 2 * 3 == 7 && 7 / 2 == 3 && 7 % 2 == 1 && -1 < 0 && 2 >= 2 && !(2 > 2) && 'a' <= 'b'",
        "pod.labels.app == 'web' && pod.labels['app'] != \"db\" // a comment\n && pod != null",
        "has(pod.labels.app) && !has(pod.labels.tier) && 'app' in pod.labels && !('x' in pod.labels)",
        "pod.?annotations.owner.orValue('none') == 'none' && pod.labels[?'app'].hasValue()",
        "pod.ports.exists(p, p == 443) && pod.ports.all(p, p > 0) && pod.ports.exists_one(p, p < 100)",
        "pod.ports.filter(p, p > 100).map(p, string(p)) == ['443'] && size(pod.ports) == 2 && pod.ports[0] == 80",
        "pod.labels.exists(key, key.startsWith('a')) && {'app': 'web',} == pod.labels",
        r"'a:b'.split(':')[1].upperAscii() + 'é' == 'B\u00e9' && 'é'.size() == 1 && int('7') == 7",
        r#"'a.b'.matches(r'^a\.b$') && 'abc'.contains('b') && 'abc'.endsWith('c') && '''a'b''' == "a'b""#,
        "sets.contains([1, 2], [2]) && !sets.intersects([1], [2]) && (false ? 1 : 2) in [1] + [2]",
        "authorizer.group('').check('get').allowed() || open.kind == 'Pod'",
        "!(pod.name == 'x' && false) && ['a', 2].exists(x, x > 1)",
    ] {
        assert_eq!(truth(source), Some(true), "{source}");
        assert_eq!(truth(&format!("!({source})")), Some(false), "not {source}");
    }
}

#[test]
fn the_unknown_the_wrong_and_the_malformed_have_no_truth() {
    for source in [
        "pod.name == 'x'",
        "has(pod.name)",
        "has(open.spec)",
        "size(open) == 2",
        "pod.absent == 1",
        "has(null.a)",
        "1 / 0 == 1",
        "9223372036854775807 + 1 > 0",
        "'text'",
        "",
        "1 +",
        "true true",
        "'open",
        "Message{a: 1}",
        "{'a': 1}[1.5]",
        "'a'.matches('(')",
    ] {
        assert_eq!(truth(source), None, "{source}");
    }
}

#[test]
fn depth_and_work_are_bounded() {
    let nested = |open: &str, core: &str, close: &str, n| format!("{}{core}{}", open.repeat(n), close.repeat(n));
    for source in [
        nested("(", "true", ")", 20_000),
        nested("[", "true", "]", 20_000),
        nested("!", "true", "", 20_000),
        nested("", "pod", ".a", 20_000),
        nested("", "1", "+1", 20_000) + " > 0",
        nested("true ? true : ", "true", "", 5_000),
        nested("[1,2,3,4,5,6,7,8,9].all(x, ", "true", ")", 30),
        nested("", "['doubled']", ".map(x, x + x)", 40) + " == []",
        nested("", "[1]", ".map(x, [x, x])", 40) + " == []",
        nested("", "[1]", &format!(".map(x, {})", nested("[", "x", "]", 20)), 20) + " == 1 + ''",
        nested("", "true", " && 'a'.matches('a')", 1_000),
        nested("", "true", " && true", 20_000),
    ] {
        assert_eq!(truth(&source), None, "{source:.60}");
    }
    assert_eq!(truth(&nested("(", "true", ")", 40)), Some(true));
    assert_eq!(truth(&nested("", "true", " && true", 10_000)), Some(true));
}

#[test]
fn a_true_term_decides_whatever_stands_beside_it() {
    let atoms = ["pod", "open", "pod.ports", "''", "'é'", "'('", "0", "-9223372036854775807", "null", "[]", "1.5", "x"];
    let forms = "@+@ @-@ @/@ @<@ @==@ @[@] @[?@] {@:@} [@,@] @.split(@) @.find(@) @.matches(@) @.contains(@) @.trim() \
                 @.lowerAscii() int(@) string(@) size(@) has(@.a) @.map(x,@) @.all(x,@) @.orValue(@) @?@:@ @) '@ @.";
    let forms: Vec<_> = forms.split(' ').collect();
    let mut random = StdRng::seed_from_u64(1);
    let mut parsed = 0;
    for _ in 0..5_000 {
        let mut source = "@".to_owned();
        for _ in 0..random.random_range(1..4) {
            source = source.replacen('@', &format!("({})", forms.choose(&mut random).unwrap()), 1);
        }
        while source.contains('@') {
            source = source.replacen('@', atoms.choose(&mut random).unwrap(), 1);
        }
        if parse(&source).is_some() {
            parsed += 1;
            assert_eq!(truth(&format!("({source}) || true")), Some(true), "{source}");
        }
    }
    assert!(parsed > 2_000, "only {parsed} expressions were well formed");
}

fn any_json(random: &mut StdRng, depth: u32) -> serde_json::Value {
    match random.random_range(if depth == 0 { 0..6 } else { 0..14 }) {
        0..3 => json!((["a", "b", "ab", "c", ""].choose(random))),
        3 => json!(Value::UNKNOWN),
        4 => json!(random.random_range(0..2)),
        5 => json!(["a", (["b", "c"].choose(random))]),
        _ => {
            let mut keys = vec!["a", "b", Value::UNKNOWN];
            keys.retain(|key| random.random_bool(if *key == Value::UNKNOWN { 0.2 } else { 0.7 }));
            let member = |key| (key, if key == Value::UNKNOWN { json!(key) } else { any_json(random, depth - 1) });
            keys.into_iter().map(member).collect()
        }
    }
}

fn any_condition(random: &mut StdRng, depth: u32) -> String {
    const PATHS: [&str; 6] = ["object", "object.a", "object.a.b", "object['b'].a", "request.b", "oldObject.a"];
    const TERMS: &str = "P == 'a';P != 'ab';P in ['a', 'c'];'a' in P;has(P.a);P == null;P == 1;P == Q;P.startsWith('a');\
        P.?a.orValue('') == 'b';P[?'b'].hasValue();size(P) == 1;P.exists(k, k == 'b');P.all(k, P[k] == 'a');P[1] == 'b';\
        P < 'b';P == P;P.exists(object, object == 'a');P.all(k, P[k] != null);authorizer.allowed();true;P";
    let mut part = || any_condition(&mut StdRng::from_rng(random), depth.saturating_sub(1));
    let [a, b, c] = if depth == 0 { Default::default() } else { [part(), part(), part()] };
    match if depth == 0 { 4 } else { random.random_range(0..5) } {
        0 => format!("({a} && {b})"),
        1 => format!("({a} || {b})"),
        2 => format!("!({a})"),
        3 => format!("({a} ? {b} : {c})"),
        _ => {
            let term = TERMS
                .split(';')
                .collect::<Vec<_>>()
                .choose(random)
                .unwrap()
                .replace('P', PATHS.choose(random).unwrap());
            term.replace('Q', PATHS.choose(random).unwrap())
        }
    }
}

#[test]
fn many_inputs_at_once_give_what_each_gives_alone() {
    let random = &mut StdRng::seed_from_u64(1);
    let all: Vec<_> = (0..60).map(|_| json!({"object": any_json(random, 3), "request": any_json(random, 2)})).collect();
    let read =
        |input: usize, name: &str| if name == "authorizer" { json!(Value::UNKNOWN) } else { all[input][name].clone() };
    let (inputs, mut decided) = (Inputs::new(all.len(), read), 0);
    for depth in (0..3).cycle().take(900) {
        let source = any_condition(random, depth);
        let expression = parse(&source).unwrap();
        let truths = inputs.evaluate(&expression);
        for (i, input) in all.iter().enumerate() {
            let together = [(truths.yes[i], true), (truths.no[i], false)].into_iter().find(|it| it.0).map(|it| it.1);
            if together.is_some() || !truths.untried[i] {
                assert_eq!(together, evaluate(&expression, &|name| read(i, name).into()), "{source} on {input}");
            }
            decided += usize::from(together.is_some());
        }
    }
    assert!(decided > 5_000, "{decided}");
}

#[test]
fn the_usual_conditions_leave_no_input_to_be_tried_by_itself() {
    let labelled =
        |input: usize, _: &str| json!({"namespace": format!("n{input}"), "labels": {"app": format!("a{input}")}});
    let inputs = Inputs::new(100, labelled);
    for (source, holds) in [
        ("request.namespace == 'n7'", 1),
        ("!(request.namespace in ['n1', 'n2'])", 98),
        ("has(object.labels) && 'inject' in object.labels", 0),
        ("object.?labels[?'app'].orValue('').startsWith('a9')", 11),
        ("object.labels.exists(key, key.startsWith('team/'))", 0),
    ] {
        let truths = inputs.evaluate(&parse(source).unwrap());
        assert_eq!([truths.yes, truths.no].map(|set| set.count_ones(..)), [holds, 100 - holds], "{source}");
    }
}
