//! The ways to get a model that the server's machine has: as the entries of a menu, and as commands for a script.

use anyhow::Result;
use drover_client::{
    Client,
    protocol::{Agent, ServerStatus},
};

use super::Wanted;
use crate::screen::shell_word;

#[derive(Debug, PartialEq)]
pub enum Offer {
    /// The key that the chosen model's provider lacks. It is stored under the name `secret`.
    MissingKey { provider: String, secret: String },
    /// Codex or Claude Code, under its own login.
    Agent { name: String, title: &'static str },
    /// A provider that is set up or has been found. `model` is one of its models, if it lists any.
    Provider { name: String, model: Option<String> },
    /// An API key for a well-known provider.
    NewKey,
    /// A local server, or any other that is known by its address.
    Address,
}

impl Offer {
    pub fn label(&self) -> String {
        match self {
            Self::MissingKey { provider, .. } => format!("Paste the API key for {provider}"),
            Self::Agent { name, title } => format!("Use {title}, which is signed in (the agent {name})"),
            Self::Provider { name, .. } => format!("Use a model of {name}"),
            Self::NewKey => "Paste an API key (Anthropic, OpenAI, Gemini, OpenRouter and others)".to_owned(),
            Self::Address => "Connect a local server (Ollama, llama.cpp, LM Studio, vLLM) by its address".to_owned(),
        }
    }

    /// Commands that do the same with no questions, each with what it is for.
    fn commands(&self) -> Vec<(String, String)> {
        match self {
            Self::MissingKey { provider, secret } => {
                vec![(format!("drover secrets set {secret} < FILE"), format!("store the key for {provider}"))]
            }
            Self::Agent { name, title } => {
                let name = shell_word(name);
                vec![
                    (format!("drover run --agent {name} TASK"), format!("{title} is signed in")),
                    (format!("drover agents --default {name}"), "use it from now on".to_owned()),
                ]
            }
            Self::Provider { name, model } => {
                let model = model.as_deref().map_or_else(|| format!("{name}/MODEL"), shell_word);
                vec![
                    (format!("drover run --model {model} TASK"), "`drover models` lists the others".to_owned()),
                    (format!("drover models default {model}"), "use it from now on".to_owned()),
                ]
            }
            // Both take effect by themselves only while the settings name no model and no provider.
            Self::NewKey | Self::Address => Vec::new(),
        }
    }
}

#[derive(Default)]
pub struct Offers {
    pub offers: Vec<Offer>,
    /// The agents that are installed, and not signed in.
    signed_out: Vec<Agent>,
    /// Whether the server would take the first key or local server that it finds.
    is_searching: bool,
    /// Whether a model that is chosen is to take the place of the default agent.
    pub replaces_default_agent: bool,
}

impl Offers {
    pub async fn find(client: &Client, status: &ServerStatus, wanted: Wanted<'_>) -> Result<Self> {
        let mut found = Self::default();
        found.offers.extend(missing_key(client, status, wanted).await?);
        // Nothing else gives the user the model that they have named.
        if wanted.model.is_some() {
            return Ok(found);
        }
        if wanted.agent.is_none() {
            found.replaces_default_agent = status.agent.is_some();
            // Agents cannot be looked for if the executor does not start. The other offers work all the same.
            found.add_agents(client.agents_with_logins(None).await.map(|page| page.items).unwrap_or_default());
        }
        let usable: Vec<_> = status.providers.iter().filter(|provider| provider.error.is_none()).collect();
        let models = if usable.is_empty() { Vec::new() } else { client.models().await?.items };
        for provider in usable {
            let prefix = format!("{}/", provider.name);
            let model = models.iter().map(|model| &model.id).find(|id| id.starts_with(&prefix)).cloned();
            found.offers.push(Offer::Provider { name: provider.name.clone(), model });
        }
        found.offers.extend([Offer::NewKey, Offer::Address]);
        found.is_searching = status.model.is_none() && status.providers.is_empty();
        Ok(found)
    }

    fn add_agents(&mut self, agents: Vec<Agent>) {
        // An agent with a `model` works through Drover, and not under its login.
        for agent in agents.into_iter().filter(|agent| agent.model.is_none()) {
            match agent.signed_in {
                Some(true) => self.offers.push(Offer::Agent { title: title_of(&agent), name: agent.name }),
                Some(false) => self.signed_out.push(agent),
                None => {}
            }
        }
    }

    /// What would make more offers.
    pub fn hints(&self) -> impl Iterator<Item = String> {
        self.signed_out.iter().map(|agent| {
            let login = if agent.kind == "codex" { "codex login" } else { "claude auth login" };
            format!("{} is installed but not signed in; to use it, run `{login}` first", title_of(agent))
        })
    }

    /// The text for a script: one command on each line.
    pub fn as_commands(&self) -> String {
        let mut commands: Vec<_> = self.offers.iter().flat_map(Offer::commands).collect();
        let mut add = |command: &str, purpose: &str| commands.push((command.to_owned(), purpose.to_owned()));
        if self.is_searching {
            add("drover secrets set ANTHROPIC_API_KEY < FILE", "or OPENAI_API_KEY, GEMINI_API_KEY, OPENROUTER_API_KEY");
            add("drover stop; export ANTHROPIC_API_KEY=KEY", "use a key without storing it");
            add("drover stop; export DROVER_LOCAL_MODELS=URL", "a local server, such as http://127.0.0.1:8000/v1");
        }
        if self.offers.contains(&Offer::NewKey) {
            add("drover setup", "choose at a terminal");
        }
        let width = commands.iter().map(|(command, _)| command.len()).max().unwrap_or_default();
        let mut lines = vec!["To fix that, use one of these commands:".to_owned()];
        lines.extend(commands.iter().map(|(command, purpose)| format!("  {command:width$}  # {purpose}")));
        lines.extend(self.hints());
        lines.join("\n")
    }
}

fn title_of(agent: &Agent) -> &'static str {
    if agent.kind == "codex" { "Codex" } else { "Claude Code" }
}

/// The offer to store the key of the model's provider, if that is what it lacks.
async fn missing_key(client: &Client, status: &ServerStatus, wanted: Wanted<'_>) -> Result<Option<Offer>> {
    let Some((name, _)) = wanted.model(status).and_then(|model| model.split_once('/')) else { return Ok(None) };
    let Some(provider) = status.providers.iter().find(|known| known.name == name && known.error.is_some()) else {
        return Ok(None);
    };
    let settings = client.settings().await?;
    let named = &settings["providers"][name]["api_key_secret"];
    // A stored secret stands in for a variable of the same name.
    let Some(secret) = provider.missing_keys.first().map(String::as_str).or(named.as_str()).or(named[0].as_str())
    else {
        return Ok(None);
    };
    // A key that is stored already is not what is wrong, and is never replaced.
    let is_stored = client.secrets().await?.items.iter().any(|stored| stored.name == secret);
    Ok((!is_stored).then(|| Offer::MissingKey { provider: name.to_owned(), secret: secret.to_owned() }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_agent_that_would_work_under_its_login_is_offered() {
        let agents = json!([
            {"name": "native", "kind": "native"},
            {"name": "my codex", "kind": "codex", "signed_in": true},
            {"name": "claude", "kind": "claude", "signed_in": false},
            {"name": "routed", "kind": "codex", "signed_in": true, "model": "openai/m"},
            {"name": "absent", "kind": "codex", "error": "codex is not installed"},
        ]);
        let mut offers = Offers::default();
        offers.add_agents(serde_json::from_value(agents).unwrap());
        assert_eq!(
            offers.as_commands(),
            "To fix that, use one of these commands:\n  \
             drover run --agent 'my codex' TASK  # Codex is signed in\n  \
             drover agents --default 'my codex'  # use it from now on\n\
             Claude Code is installed but not signed in; to use it, run `claude auth login` first"
        );
    }
}
