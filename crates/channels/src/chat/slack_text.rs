//! Turns the text of a Slack message back into what the person typed.
//!
//! Slack wraps each link and mention as `<TARGET>` or `<TARGET|LABEL>`, and the label may be empty. A target begins with
//! `#` for a channel, `@` for a user, and `!` for a group, a date or a word such as `here`.

/// A message as plain text.
#[derive(Debug, PartialEq)]
pub(super) struct Typed {
    /// The text, without the mentions of the bot.
    pub text: String,
    pub mentions_bot: bool,
}

/// `bot` is the bot's user id.
pub(super) fn restore(message: &str, bot: &str) -> Typed {
    let mut parts = message.split('<');
    let mut text = parts.next().unwrap_or_default().to_owned();
    let mut mentions_bot = false;
    for part in parts {
        let Some((wrapped, rest)) = part.split_once('>') else {
            text += &format!("<{part}");
            continue;
        };
        let (target, label) = wrapped.split_once('|').unwrap_or((wrapped, ""));
        if target.strip_prefix('@') == Some(bot) {
            mentions_bot = true;
        } else {
            text += &spell(target, label);
        }
        text += rest;
    }
    Typed { text: text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"), mentions_bot }
}

fn spell(target: &str, label: &str) -> String {
    match target.split_at_checked(1) {
        Some((sign @ ("#" | "@"), id)) => {
            format!("{sign}{}", if label.is_empty() { id } else { label.trim_start_matches(sign) })
        }
        Some(("!", special)) => match (special.split_once('^'), label) {
            (None, _) => format!("@{special}"),
            (Some(("subteam", id)), "") => format!("@{id}"),
            (Some(_), "") => special.to_owned(),
            (Some(_), label) => label.to_owned(),
        },
        _ if label.is_empty() => target.to_owned(),
        // Slack has only put a scheme before what looked like an address, such as `main.rs`.
        _ if ["", "http://", "mailto:", "tel:"].iter().any(|scheme| target.strip_prefix(scheme) == Some(label)) => {
            label.to_owned()
        }
        _ => format!("{label} ({target})"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_or_mention_vanishes() {
        for (message, typed) in [
            ("see <#C123|>, <#C123> and <#C123|builds>", "see #C123, #C123 and #builds"),
            ("ask <@U1|>, <@U1> or <@U1|ann>", "ask @U1, @U1 or @ann"),
            ("<!here> <!channel|channel> <!subteam^S1|@ops> <!subteam^S1|>", "@here @channel @ops @S1"),
            ("by <!date^1392734382^{date}|18 February>", "by 18 February"),
            ("fix <http://main.rs|main.rs> for <mailto:a@b.example|a@b.example>", "fix main.rs for a@b.example"),
            ("<https://b.example/?a=1&amp;b|> <https://b.example>", "https://b.example/?a=1&b https://b.example"),
            ("read <https://b.example/docs|docs>", "read docs (https://b.example/docs)"),
            ("a &lt;b&gt; &amp;lt; c < d", "a <b> &lt; c < d"),
        ] {
            assert_eq!(restore(message, "UBOT"), Typed { text: typed.to_owned(), mentions_bot: false });
        }
    }

    #[test]
    fn the_bot_is_mentioned_with_or_without_a_label() {
        for message in ["<@UBOT> go", "<@UBOT|> go", "<@UBOT|drover> go"] {
            assert_eq!(restore(message, "UBOT"), Typed { text: " go".to_owned(), mentions_bot: true });
        }
    }
}
