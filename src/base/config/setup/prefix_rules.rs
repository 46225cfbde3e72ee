//! Reads Codex's rule files. They are programs in Starlark, but nearly all hold only calls such as
//! `prefix_rule(pattern = ["git", "push"], decision = "forbidden")`.

use serde_json::{Value, json};

use super::syntax::json_with_comments;

/// The other functions that Codex gives such a file. They say nothing about a command's words.
const OTHER_CALLS: [&str; 2] = ["host_executable", "network_rule"];

/// Returns `{"rules": [{"pattern": …, "decision": …}], "is_partial": …, "has_unread_ban": …}`. A file
/// that computes something is partial. Its literal bans still hold, but a rule that allows may depend
/// on what was not read.
pub fn read(text: &str) -> Value {
    let tokens = tokens(text);
    let (mut rules, mut is_partial) = (Vec::new(), false);
    for statement in split_after(&tokens, ")") {
        let call = statement.iter().position(|token| *token == "prefix_rule");
        let rule = call.and_then(|at| rule(&statement[at + 1..]));
        is_partial |= (call != Some(0) || rule.is_none()) && !OTHER_CALLS.contains(&statement[0]);
        rules.extend(rule);
    }
    rules.retain(|rule| !is_partial || rule["decision"] != "allow");
    let written = tokens.iter().filter(|it| it.trim_matches(['"', '\'']) == "forbidden").count();
    let read = rules.iter().filter(|rule| rule["decision"] == "forbidden").count();
    let has_unread_ban = is_partial && written > read;
    json!({ "rules": rules, "is_partial": is_partial, "has_unread_ban": has_unread_ban })
}

/// `None` unless the pattern and the decision are literal. The other arguments do not matter.
fn rule(call: &[&str]) -> Option<Value> {
    let ["(", arguments @ .., ")"] = call else { return None };
    let mut rule = json!({ "decision": "allow" });
    for argument in split_after(arguments, ",") {
        let [name, "=", value @ ..] = argument else { return None };
        if ["pattern", "decision"].contains(name) {
            let value = value.strip_suffix(&[","]).unwrap_or(value);
            // A name is a variable, and two strings side by side are one.
            let is_string = |token: &&str| token.starts_with(['"', '\'']);
            let is_literal = value.iter().all(|it| is_string(it) || "[],".contains(it))
                && !value.windows(2).any(|pair| pair.iter().all(is_string));
            rule[*name] = json_with_comments(&value.concat()).ok().filter(|_| is_literal)?;
        }
    }
    rule["pattern"].is_array().then_some(rule)
}

/// Splits after each `end` that leaves no bracket open.
fn split_after<'a>(tokens: &'a [&'a str], end: &str) -> impl Iterator<Item = &'a [&'a str]> {
    let mut depth = 0_usize;
    tokens.split_inclusive(move |token| {
        match *token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && *token == end
    })
}

/// The strings, names and single other characters, without blanks and comments.
fn tokens(mut rest: &str) -> Vec<&str> {
    let is_in_name = |it: char| it.is_alphanumeric() || it == '_';
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '#' => rest.find('\n'),
            '"' | '\'' => string_length(rest),
            _ if is_in_name(first) => rest.find(|it| !is_in_name(it)),
            _ => Some(first.len_utf8()),
        };
        let token;
        (token, rest) = rest.split_at(length.unwrap_or(rest.len()));
        tokens.extend((first != '#' && !first.is_whitespace()).then_some(token));
    }
    tokens
}

/// `text` starts with one quote or three. `None` if the string does not end.
fn string_length(text: &str) -> Option<usize> {
    let is_triple = text.starts_with("\"\"\"") || text.starts_with("'''");
    let (quote, inside) = text.split_at(if is_triple { 3 } else { 1 });
    let mut is_escaped = false;
    let (end, _) = inside.char_indices().find(|(at, character)| {
        let closes = !is_escaped && inside[*at..].starts_with(quote);
        is_escaped = *character == '\\' && !is_escaped;
        closes
    })?;
    Some(end + 2 * quote.len())
}
