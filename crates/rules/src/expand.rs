//! `$(NAME)` expansion, as the kubelet does it for a Pod's command, args and env.

use std::collections::HashMap;

/// Replaces `$(NAME)` by its value and `$$` by `$`. An unknown name stays as it was written.
///
/// Returns `None` once the result passes `limit` bytes: variables that each repeat the one before
/// grow exponentially.
pub(crate) fn expand(text: &str, values: &HashMap<&str, String>, limit: usize) -> Option<String> {
    let mut result = String::new();
    let mut rest = text;
    // Where no `)` is left, searching for one again at each `$(` would take quadratic time.
    let after_last_close = text.rfind(')').map_or(text.len(), |index| text.len() - index - 1);
    while let Some((before, after)) = rest.split_once('$') {
        result.push_str(before);
        let reference = after.strip_prefix('(').filter(|inner| inner.len() > after_last_close);
        rest = if let Some((name, tail)) = reference.and_then(|inner| inner.split_once(')')) {
            match values.get(name) {
                Some(value) => result.push_str(value),
                None => result.extend(["$(", name, ")"]),
            }
            tail
        } else {
            result.push('$');
            after.strip_prefix('$').unwrap_or(after)
        };
        if result.len() > limit {
            return None;
        }
    }
    result.push_str(rest);
    (result.len() <= limit).then_some(result)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn values() -> HashMap<&'static str, String> {
        [("A", "1"), ("REF", "$(A)"), ("EMPTY", "")].map(|(k, v)| (k, v.to_owned())).into()
    }

    #[test]
    fn expands_as_a_pod_does() {
        for (text, expected) in [
            ("$(A)", "1"),
            ("é$(A)-$(A)é", "é1-1é"),
            ("$(REF)", "$(A)"),
            ("a$(EMPTY)b", "ab"),
            ("$(MISSING)", "$(MISSING)"),
            ("$$(A)", "$(A)"),
            ("$$$(A)", "$1"),
            ("$$$$(A)", "$$(A)"),
            ("kill $$", "kill $"),
            ("$A ${A} $é", "$A ${A} $é"),
            ("$(A", "$(A"),
            ("$(A) $(A $$", "1 $(A $"),
            ("$(x$(A))", "$(x$(A))"),
            ("$((1 + $$))", "$((1 + $$))"),
            ("$()", "$()"),
            ("$", "$"),
        ] {
            assert_eq!(expand(text, &values(), 100).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn stops_at_the_limit() {
        assert_eq!(expand("$(REF)$(REF)", &values(), 8).as_deref(), Some("$(A)$(A)"));
        assert_eq!(expand("$(REF)$(REF)", &values(), 7), None);
        assert_eq!(expand("plain", &values(), 4), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn doubling_each_dollar_protects_any_text(text in "[$()Aé ]{0,16}") {
            prop_assert_eq!(expand(&text.replace('$', "$$"), &values(), 100), Some(text));
        }
    }
}
