//! Running one test with each agent, both through the gateway and under its own login.

use drover_testkit::{Drover, Reply, eventually};
use serde_json::{Value, json};

use super::Agent;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Login {
    Gateway,
    /// The user's own settings name the scripted model, as they would a subscription.
    Own,
}

/// Declares each test for each external agent and each login.
macro_rules! with_each_login {
    ($tests:tt) => {
        with_each_login!(codex Codex Gateway $tests);
        with_each_login!(codex_own Codex Own $tests);
        with_each_login!(claude Claude Gateway $tests);
        with_each_login!(claude_own Claude Own $tests);
        with_each_login!(opencode Opencode Gateway $tests);
        with_each_login!(opencode_own Opencode Own $tests);
    };
    ($module:ident $agent:ident $login:ident [$($test:ident),*]) => {
        mod $module {$(
            #[tokio::test]
            #[ignore = "needs the agents, which scripts/test installs"]
            async fn $test() {
                super::$test(super::Agent::$agent, super::Login::$login).await;
            }
        )*}
    };
}
pub(super) use with_each_login;

pub const CODEX_SETTINGS: &str = "../home/.codex/config.toml";
pub const CLAUDE_SETTINGS: &str = "../home/.claude/settings.json";
pub const OPENCODE_SETTINGS: &str = "../home/.config/opencode/opencode.json";

impl Agent {
    /// Gives the fields of a session, having written the user's settings if it needs them.
    pub fn sign_in(self, drover: &Drover, login: Login, mode: &str) -> Value {
        if login == Login::Gateway {
            return self.fields(mode);
        }
        let url = drover.model.base_url();
        match self {
            Self::Codex => drover.write(
                CODEX_SETTINGS,
                format!(
                    "model = \"own-model\"\nmodel_provider = \"own\"\nanalytics.enabled = false\n\
                     model_providers.own = {{ name = \"own\", base_url = \"{url}\", wire_api = \"responses\", stream_max_retries = 0 }}\n\
                     features = {{ plugins = false, apps = false }}\n"
                ),
            ),
            Self::Claude => {
                let variables = json!({
                    "ANTHROPIC_BASE_URL": drover.model.url(), "ANTHROPIC_AUTH_TOKEN": "own-login",
                    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "ENABLE_TOOL_SEARCH": "false",
                });
                drover.write(CLAUDE_SETTINGS, json!({"env": variables}).to_string());
            }
            _ => {
                let provider = json!({
                    "npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url, "apiKey": "own-login"},
                    "models": {"m": {}, "gpt-5": {}},
                });
                let settings = json!({"model": "own/m", "enabled_providers": ["own"], "provider": {"own": provider}});
                drover.write(OPENCODE_SETTINGS, settings.to_string());
            }
        }
        json!({"agent": self.name(), "mode": mode})
    }
}

/// Installs the folder `../market/kit` as a plugin in the user's Claude Code.
pub fn install_claudes_plugin(drover: &Drover) {
    let market = json!({"name": "market", "owner": {"name": "me"}, "plugins": [{"name": "kit", "source": "./kit"}]});
    drover.write("../market/.claude-plugin/marketplace.json", market.to_string());
    drover.write("../market/kit/.claude-plugin/plugin.json", json!({"name": "kit"}).to_string());
    let claude = super::package("@anthropic-ai/claude-code-linux-x64/claude");
    let install = format!("{claude:?} plugin marketplace add ../market && {claude:?} plugin install kit@market");
    crate::machines::by_hand(drover, &install);
}

/// Sets one key in a file of JSON.
pub fn set(drover: &Drover, file: &str, key: &str, value: Value) {
    let mut settings: Value = serde_json::from_str(&drover.read(file)).expect("JSON");
    settings[key] = value;
    drover.write(file, settings.to_string());
}

/// Runs a turn for each reply, each with a mark of its own, since a refusal ends some agents' prompts. Gives all that
/// the model has been sent.
pub async fn take_steps(drover: &Drover, session: &str, steps: impl IntoIterator<Item = Reply>) -> String {
    drover.model.otherwise(drover_testkit::say("done"));
    for step in steps {
        let turn = drover.events(session, "turn.finished").await.len() + 1;
        super::go_on(drover, session, &format!("STEP-{turn}-"), [step, drover_testkit::say("done")]).await;
        let finished = eventually("the turn to end", async || {
            let asked = drover.get("/interactions?status=pending").await;
            assert_eq!(asked["items"], json!([]), "nothing is to ask");
            drover.events(session, "turn.finished").await.into_iter().nth(turn - 1)
        })
        .await;
        assert_eq!(finished["outcome"], "completed", "{finished}");
    }
    drover.model.requests().iter().map(|request| request.body.to_string()).collect()
}
