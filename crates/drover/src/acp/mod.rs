//! `drover acp`: Drover as an agent of the Agent Client Protocol, version 1, for editors. An ACP session is a session.

mod asking;
mod editor;
mod updates;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Result, anyhow};
use clap::Args;
use drover_client::{
    Client,
    protocol::{
        EventData, Image, InteractionOpened, MessageId, Mode, NewMessage, NewSession, Session, SessionId, SessionPatch,
        SessionQuery, Status, TurnOutcome, Update, VERSION,
    },
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    sync::{Mutex, OwnedMutexGuard},
    task::JoinSet,
};

use self::{editor::Editor, updates::Teller};
use crate::{
    commands::{choice, variables},
    connect,
    exit::{is_usage, usage},
    screen::plain,
};

const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Args)]
pub struct Acp {
    /// What drives new sessions [default: native]
    #[arg(long)]
    agent: Option<String>,
    /// provider/model, or an alias
    #[arg(long)]
    model: Option<String>,
    /// How much new sessions may do unasked: read-only, plan, ask, auto or full
    #[arg(long, value_parser = choice::<Mode>)]
    mode: Option<Mode>,
}

/// Held until a request has reached the server, by those that must reach it in the order in which they came.
type Place = Option<OwnedMutexGuard<()>>;

struct Front {
    usual: Acp,
    editor: Editor,
    takes_forms: AtomicBool,
    /// For each session whose turn was open when it was loaded, what follows that turn until the next prompt does.
    watches: Mutex<HashMap<SessionId, JoinSet<()>>>,
}

impl Acp {
    /// Until stdin closes. Turns that are open then go on.
    pub async fn run(self) -> Result<()> {
        let front = Arc::new(Front {
            usual: self,
            editor: Editor::default(),
            takes_forms: false.into(),
            watches: Mutex::default(),
        });
        let order = Arc::new(Mutex::new(()));
        let (mut stdin, mut line) = (BufReader::new(tokio::io::stdin()), Vec::new());
        while (&mut stdin).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? > 0 {
            match serde_json::from_slice::<Value>(&line) {
                Ok(message) if message["method"].is_string() => {
                    // A cancel that overtook its prompt would find nothing to interrupt.
                    let ordered = matches!(message["method"].as_str(), Some("session/prompt" | "session/cancel"));
                    let place = if ordered { Some(order.clone().lock_owned().await) } else { None };
                    tokio::spawn(front.clone().serve(message, place));
                }
                Ok(reply) if reply.is_object() => front.editor.answered(reply).await,
                _ if line.trim_ascii().is_empty() => {}
                _ => front
                    .editor
                    .send(json!({"id": null, "error": {"code": -32700, "message": "the line is no JSON-RPC message"}})),
            }
            line.clear();
        }
        Ok(())
    }
}

impl Front {
    async fn serve(self: Arc<Self>, message: Value, place: Place) {
        let served = self.call(message["method"].as_str().unwrap_or_default(), &message["params"], place).await;
        let Some(id) = message.get("id") else { return };
        self.editor.send(match served {
            Ok(Some(result)) => json!({"id": id, "result": result}),
            Ok(None) => json!({"id": id, "error": {"code": -32601, "message": "method not found"}}),
            Err(error) => json!({"id": id, "error": {"code": if is_usage(&error) { -32602 } else { -32603 }, "message": format!("{error:#}")}}),
        });
    }

    /// `None` for a method that it does not know.
    async fn call(self: &Arc<Self>, method: &str, params: &Value, place: Place) -> Result<Option<Value>> {
        let text = |name: &str| params[name].as_str().ok_or_else(|| usage(format!("{name} is missing")));
        let id = || text("sessionId").map(SessionId::from);
        // For each request, since a server in the background leaves when it has long been idle.
        let client = connect::client;
        Ok(Some(match method {
            "initialize" => {
                self.takes_forms
                    .store(params["clientCapabilities"]["elicitation"]["form"].is_object(), Ordering::Relaxed);
                let offered = json!({"loadSession": true, "promptCapabilities": {"image": true, "embeddedContext": true}, "sessionCapabilities": {"list": {}}});
                json!({"protocolVersion": 1, "agentCapabilities": offered, "agentInfo": {"name": "drover", "version": VERSION}, "authMethods": []})
            }
            "session/new" => {
                let Acp { agent, model, mode } = &self.usual;
                let new = NewSession {
                    agent: agent.clone(),
                    model: model.clone(),
                    mode: *mode,
                    ..NewSession::new(text("cwd")?)
                };
                let session = client().await?.create_session(&new).await?;
                if params["mcpServers"].as_array().is_some_and(|servers| !servers.is_empty()) {
                    crate::screen::warn("the editor's MCP servers are not used; add them with `drover mcp add`");
                }
                json!({"sessionId": session.id, "modes": modes(&session)})
            }
            "session/load" => self.load(client().await?, id()?).await?,
            "session/list" => {
                let query = SessionQuery {
                    cwd: text("cwd").ok().map(str::to_owned),
                    after: text("cursor").ok().map(str::to_owned),
                    ..SessionQuery::default()
                };
                let page = client().await?.sessions(&query).await?;
                let describe = |session: &Session| json!({"sessionId": session.id, "cwd": session.cwd, "title": session.title, "updatedAt": session.updated_at});
                json!({"sessions": page.items.iter().map(describe).collect::<Value>(), "nextCursor": page.next})
            }
            "session/prompt" => {
                let (client, id, mut message) = (client().await?, id()?, message(&params["prompt"]));
                let session = client.session(&id).await?;
                message.env = variables(&client, &session.environment);
                message.env_inherited = message.env.is_some();
                self.watches.lock().await.remove(&id);
                let sent = client.send_message(&id, &message).await?;
                drop(place);
                json!({"stopReason": self.follow(&client, &id, sent.after, Some(sent.id)).await?})
            }
            "session/cancel" => client().await?.interrupt(&id()?).await.map(|_| json!({}))?,
            "session/set_mode" => {
                let patch =
                    SessionPatch { mode: Some(choice(text("modeId")?).map_err(usage)?), ..SessionPatch::default() };
                client().await?.update_session(&id()?, &patch).await.map(|_| json!({}))?
            }
            _ => return Ok(None),
        }))
    }

    async fn load(self: &Arc<Self>, client: Client, id: SessionId) -> Result<Value> {
        let (session, mut teller, mut after) = (client.session(&id).await?, Teller::default(), 0);
        teller.replays = true;
        while let events @ [.., last] = &client.events(&id, after).await?.items[..] {
            after = last.seq;
            events
                .iter()
                .flat_map(|event| teller.tell(&Update::Event(event.clone())))
                .for_each(|update| self.editor.update(id.as_str(), update));
        }
        if session.status != Status::Idle {
            let (front, mut watch, own) = (self.clone(), JoinSet::new(), id.clone());
            watch.spawn(async move { drop(front.follow(&client, &own, after, None).await) });
            self.watches.lock().await.insert(id, watch);
        }
        Ok(json!({"modes": modes(&session)}))
    }

    /// Shows the session until the turn ends that has taken `message`, and gives ACP's reason for that.
    async fn follow(
        self: &Arc<Self>,
        client: &Client,
        id: &SessionId,
        after: u64,
        mut message: Option<MessageId>,
    ) -> Result<&'static str> {
        let (mut updates, mut teller, mut asking) = (client.follow_tree(id, after), Teller::default(), JoinSet::new());
        let mut asked = std::collections::HashSet::new();
        let mut ask = |opened: InteractionOpened| {
            let (front, client, id) = (self.clone(), client.clone(), id.clone());
            if asked.insert(opened.id.clone()) {
                asking.spawn(async move {
                    let answer =
                        asking::ask(&front.editor, id.as_str(), &opened, front.takes_forms.load(Ordering::Relaxed))
                            .await?;
                    // The editor shows the answer as given, so it must be told if another came first.
                    let error = client.resolve(&opened.id, &answer).await.err()?;
                    let notice = format!("\nYour answer to \"{}\" was not used: {error}\n", opened.request.title);
                    front.editor.update(id.as_str(), updates::chunk("agent_message_chunk", &plain(&notice)));
                    Some(())
                });
            }
        };
        for waiting in crate::watch::ask::pending(client, Some(id)).await? {
            ask(InteractionOpened::new(waiting.id, None, waiting.request));
        }
        loop {
            let update = updates.next().await?;
            if let Update::Event(event) = &update
                && event.session_id.as_ref() != Some(id)
            {
                // Of a child, the editor sees only what it must answer.
                if let EventData::InteractionOpened(opened) = &event.data
                    && client.interaction(&opened.id).await?.resolution.is_none()
                {
                    ask(InteractionOpened { call_id: None, ..opened.clone() });
                }
                continue;
            }
            teller.tell(&update).into_iter().for_each(|update| self.editor.update(id.as_str(), update));
            let Update::Event(event) = update else { continue };
            match event.data {
                EventData::MessageAdded(added) => drop(message.take_if(|own| *own == added.id)),
                EventData::InteractionOpened(opened) => ask(opened),
                EventData::TurnFinished(turn) if message.is_none() => {
                    return match turn.outcome {
                        TurnOutcome::Completed => Ok("end_turn"),
                        TurnOutcome::Interrupted => Ok("cancelled"),
                        TurnOutcome::Failed => Err(anyhow!(turn.text)),
                    };
                }
                _ => {}
            }
        }
    }
}

fn modes(session: &Session) -> Value {
    let all =
        [Mode::ReadOnly, Mode::Plan, Mode::Ask, Mode::Auto, Mode::Full].map(|mode| json!({"id": mode, "name": mode}));
    json!({"currentModeId": session.mode, "availableModes": all})
}

fn message(prompt: &Value) -> NewMessage {
    let (mut message, mut parts) = (NewMessage::default(), Vec::new());
    for block in prompt.as_array().into_iter().flatten() {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        match block["type"].as_str() {
            Some("text") => parts.push(text(&block["text"])),
            Some("image") => message.images.push(Image::from_base64(text(&block["data"]))),
            Some("resource") => {
                parts.push(format!("{}:\n{}", text(&block["resource"]["uri"]), text(&block["resource"]["text"])))
            }
            _ => parts.extend(block["uri"].as_str().map(str::to_owned)),
        }
    }
    NewMessage { text: parts.join("\n\n"), ..message }
}
