//! Takes the credentials out of a URL.

/// Drops the user, password and query of a URL. An SSH user is no secret.
pub fn without_credentials(value: &str) -> String {
    let Some((scheme, rest)) = value.split_once("://") else { return value.to_owned() };
    // The user ends at the last `@`, since a password may hold an unescaped slash. An `@` that
    // follows a slash starts an npm scope instead.
    let user_end =
        rest.rmatch_indices('@').map(|(at, _)| at).find(|&at| !rest[..at].ends_with('/'));
    let (user, rest) = user_end.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
    let rest = rest.split('?').next().unwrap_or(rest);
    match scheme.ends_with("ssh") && !user.is_empty() && !user.contains(':') {
        true => format!("{scheme}://{user}@{rest}"),
        false => format!("{scheme}://{rest}"),
    }
}

/// The items of a list of URLs, each with the separator that follows it. A password may hold a
/// comma, so a URL ends only where the next starts.
pub fn split_list(value: &str) -> Vec<(&str, &str)> {
    let is_separator = |it: char| it.is_ascii_whitespace() || ",|".contains(it);
    let (mut items, mut start, mut searched) = (Vec::new(), 0, 0);
    for (at, _) in value.match_indices("://") {
        if let Some(end) = value[searched..at].rfind(is_separator).map(|end| searched + end) {
            items.push((&value[start..end], &value[end..=end]));
            start = end + 1;
        }
        searched = at;
    }
    items.push((&value[start..], ""));
    items
}
