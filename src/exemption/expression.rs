//! The rows as a match condition: a paragraph for each, under its words.

use super::{About, Exemption, Field, Row, Sender, cel, sender::Identities};

const HEADING: &str = "WebhookGuard added this, and will remove it. The first paragraph that fits the request decides: \
                       true calls the webhook, false skips it.";
pub const SENDERS: &str = "The system is the control plane, nodes, the service accounts of kube-system and the other \
                           trusted namespaces, and recoverySubjects. The backend is the service accounts of its pods.";
pub const EDITORS: &str = "An editor may edit this webhook configuration anyway. An administrator is an editor that is \
                           not a service account.";

impl Exemption {
    /// True when the webhook is to be called.
    pub fn expression(&self) -> String {
        let senders =
            format!("[{{\"system\": {},\n\"backend\": {}}}].all(from,", self.system.cel(), self.backend.cel());
        let mut paragraphs = vec![
            paragraph(HEADING, &binding(&[Field::VARIABLES, Identities::VARIABLE])),
            paragraph(&self.senders(), &senders),
        ];
        paragraphs.extend(self.rescue.iter().flat_map(super::marks::Rescue::marks));
        for row in self.rows.iter().filter_map(|row| row.only_from(|sender| !sender.edits())) {
            paragraphs.push(paragraph(&row.to_string(), &format!("{}\n? {} :", row.cel(), !row.skips())));
        }
        paragraphs.push(self.editors() + "))");
        paragraphs.join("\n\n")
    }

    /// Who the system and the backend are.
    pub(super) fn senders(&self) -> String {
        let platform =
            self.profile.title().map(|title| format!(" On {title}, the system includes the platform's controllers."));
        format!("{SENDERS}{}", platform.unwrap_or_default())
    }

    /// [`Self::expression`] on one line, for an owner's settings. An owner gives all its configurations the same
    /// conditions, so this leaves out the editors of this one.
    pub fn for_owner(&self) -> String {
        let rows = self.rows.iter().filter_map(|row| row.only_from(|sender| !sender.edits())).collect();
        let expression = Self { rows, ..self.clone() }.expression();
        let code = expression.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"));
        code.collect::<Vec<_>>().join(" ")
    }

    /// Without the comments, for a configuration that has no room for them.
    pub fn short_expression(&self) -> String {
        format!("// Shortened by WebhookGuard.\n{}", self.for_owner())
    }

    /// A check by the authorizer costs 350,000 of the 1,000,000 that an expression may spend, so the
    /// two that it takes come once, and only for a request that some row offers to an editor.
    fn editors(&self) -> String {
        let rows = self.rows.iter().filter_map(|row| row.only_from(Sender::edits));
        let rows: Vec<_> = rows.map(|row| paragraph(&row.to_string(), &format!("{}\n||", row.cel()))).collect();
        if rows.is_empty() {
            return paragraph("Everything else.", "true");
        }
        let may_edit = format!(
            "[\"patch\", \"update\"].exists(verb,\nauthorizer.group(\"admissionregistration.k8s.io\")\
             .resource({})\n.name({})\n.check(verb).allowed()))",
            cel::text(self.configuration.kind.plural()),
            cel::text(&self.configuration.name)
        );
        let rows = rows.join("\n\n");
        let opening = paragraph("Everything else is called, except these requests of editors.", "!((");
        format!("{opening}\n\n{}) &&\n\n{}", rows.trim_end_matches('|').trim_end(), paragraph(EDITORS, &may_edit))
    }
}

impl Row {
    fn only_from(&self, wanted: impl Fn(&Sender) -> bool) -> Option<Self> {
        let from: Vec<_> = self.from.iter().filter(|sender| wanted(sender)).cloned().collect();
        (!from.is_empty()).then(|| Self { from, ..self.clone() })
    }

    fn cel(&self) -> String {
        let (about, from) = (self.about.iter().map(About::cel), self.from.iter().map(Sender::cel));
        cel::all([self.within.cel(), cel::any(about), cel::any(from)])
    }
}

/// The first release wrote its conditions on one line.
pub fn is_of_older_release(expression: &str) -> bool {
    !expression.starts_with("//")
}

/// A match condition that skips the requests that fit `within`, one of `about`, and one of `users`.
pub fn unless(within: &About, about: &[About], users: &[String]) -> String {
    let about = (!about.is_empty()).then(|| cel::any(about.iter().map(About::cel)));
    let from = (!users.is_empty()).then(|| cel::one_of("request.userInfo.username", users));
    let skipped = cel::all([within.cel()].into_iter().chain(about).chain(from));
    cel::fill(&format!("{}\n!({skipped}))", binding(&[Field::VARIABLES])))
}

/// CEL has no `let`, but a list of one element does as well.
fn binding(variables: &[&str]) -> String {
    format!("[{{{}}}].all(r,", variables.join(",\n"))
}

fn paragraph(words: &str, code: &str) -> String {
    format!("{}\n{}", cel::comment(words), cel::fill(code))
}
