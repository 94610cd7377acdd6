//! `${NAME}` from the environment. It is replaced after parsing, so a value never becomes YAML.

pub fn expand(text: &str) -> Result<String, String> {
    expand_with(text, |value, _, _| value)
}

/// `adapt` is given each value, with the text before and after its variable.
pub fn expand_with(text: &str, adapt: impl Fn(String, &str, &str) -> String) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            return Err("`${` must start a variable, as in ${NAME}; write `$${` for the characters themselves".into());
        };
        let value = std::env::var(name).map_err(|_| format!("the environment variable {name} is not set"))?;
        expanded.push_str(&adapt(value, &expanded, after));
        rest = after;
    }
    Ok(expanded + rest)
}
