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
