//! What an entered line does. It is a command, an answer to the request on the screen, a `!COMMAND` or a message.

use anyhow::{Result, anyhow, bail, ensure};
use drover_client::protocol::SessionPatch;
use tokio::time::Instant;

use super::{
    chat::{Chat, EarlierMessages, Outgoing, Queued},
    commands::{self, Command, INIT_PROMPT},
    help,
    jobs::Job,
    picker::{self, Choice, Picker, Topic},
    prompt::{Entered, Prompt},
};
use crate::{flags::values::parse_choice, watch::ask};

impl Chat {
    pub fn submit_line(&mut self) {
        let typed = self.input.take();
        self.screen.scroll = 0;
        self.settle_mode();
        if !self.is_typing_secret()
            && let Some((builtin, arguments)) = commands::parse(&typed)
        {
            self.input.add_to_history(&typed);
            if builtin.gives_way {
                // The user may have written a command with this name just now.
                self.enqueue(Job::ListCommands);
            } else if self.show(builtin.command, arguments) {
                return;
            }
            return self.queue.push_back(Queued::Line(typed));
        }
        let Some(typed) = self.offer_as_answer(typed) else { return };
        if self.prompt.as_ref().is_some_and(|prompt| !self.is_from_open_session(&prompt.interaction)) {
            // It would steer this session, and not the one that asks.
            return self.input.edit().set(&typed);
        }
        if matches!(typed.trim(), "" | "!") {
            return;
        }
        self.input.add_to_history(&typed);
        match typed.strip_prefix('!') {
            Some(command) => drop(self.shells.spawn(self.job_context().run(Job::Shell(command.trim().to_owned())))),
            None => self.queue.push_back(Queued::Line(typed)),
        }
    }

    /// Gives the line to the request on the screen. Hands it back if it is an ordinary message.
    fn offer_as_answer(&mut self, typed: String) -> Option<String> {
        let Some(prompt) = &mut self.prompt else {
            // A second "y" must not steer the agent.
            // With a scope, "session" and "project" count as decisions too.
            let takes_scope = true;
            let is_bare_decision =
                ask::parse_decision(&typed, takes_scope).is_some_and(|decision| decision.reason.is_none());
            let has_just_answered = self.answered_at.is_some_and(|at| at.elapsed() < ask::PAUSE_BEFORE_ANSWER);
            return (!is_bare_decision || !has_just_answered).then_some(typed);
        };
        let is_secret = prompt.is_secret();
        let (unused, why) = match prompt.submit_line(typed) {
            Entered::Message(typed) => return Some(typed),
            Entered::Incomplete => return None,
            Entered::Answer(resolution) => {
                let id = self.prompt.take()?.interaction.id;
                self.answered.push(id.clone());
                self.answered_at = Some(Instant::now());
                self.enqueue(Job::Resolve(id, resolution));
                return None;
            }
            Entered::TooEarly(typed) => {
                (typed, "you began to type it before the request had been on the screen for a moment")
            }
            Entered::TooLate(typed) => (typed, "the request was already answered, or withdrawn"),
        };
        self.answered_at = Some(Instant::now());
        if !unused.trim().is_empty() {
            self.transcript.note(&format!("not sent: {why}"));
            if !is_secret {
                self.input.add_to_history(&unused);
            }
        }
        None
    }

    /// The job for a line whose turn has come. `None` if the line is done with already.
    pub fn job_for_line(&mut self, typed: String) -> Result<Option<Job>> {
        match commands::parse(&typed).filter(|(builtin, _)| !self.completions.replaces(builtin)) {
            Some((builtin, arguments)) if self.show(builtin.command, arguments) => Ok(None),
            Some((builtin, arguments)) => self.job_for_command(builtin.command, arguments, &typed),
            None => Ok(Some(self.send(&typed, &typed))),
        }
    }

    fn job_for_command(&mut self, command: Command, arguments: &str, typed: &str) -> Result<Option<Job>> {
        let force = || match arguments {
            "" => Ok(false),
            "--force" => Ok(true),
            _ => bail!("unknown argument {arguments}; this command takes only --force"),
        };
        Ok(Some(match command {
            Command::New => {
                self.open(None);
                return Ok(None);
            }
            Command::Init if arguments.is_empty() => self.send(INIT_PROMPT, typed),
            Command::Init => self.send(&format!("{INIT_PROMPT}\n\n{arguments}"), typed),
            Command::Rename => {
                ensure!(!arguments.is_empty(), "give the new title, as in /rename Fix the login");
                ensure!(self.session.is_some(), "there is no session yet; send a message first");
                Job::Update(SessionPatch { title: Some(arguments.to_owned()), ..SessionPatch::default() }.into())
            }
            Command::Model | Command::Mode | Command::Effort => setting_job(command, arguments)?,
            Command::Compact => Job::Compact(arguments.to_owned()),
            Command::Rewind => Job::Rewind(arguments.to_owned()),
            Command::Diff => Job::Diff,
            Command::Merge => Job::Merge { force: force()? },
            Command::PullRequest => Job::PullRequest { force: force()? },
            Command::Image => Job::Attach(arguments.to_owned()),
            Command::Cost => Job::Cost(self.children.ids()),
            // `show` does these.
            Command::Help | Command::Quit | Command::Inbox | Command::Sessions => return Ok(None),
        }))
    }

    /// Takes the attachments for a message. Any that are added from now on go with the next one.
    fn send(&mut self, text: &str, typed: &str) -> Job {
        let attachments = std::mem::take(&mut self.attachments);
        let message = attachments.message(text);
        self.outgoing = Some(Outgoing { typed: typed.to_owned(), attachments });
        Job::Send(message.into())
    }

    /// Runs a command that only changes the screen, and so need not wait for a job. Says whether it is such a one.
    pub fn show(&mut self, command: Command, arguments: &str) -> bool {
        match (command, arguments) {
            (Command::Quit, _) => self.is_leaving = true,
            (Command::Help, _) => self.transcript.add(help::all(&self.completions, self.screen.width)),
            (Command::Inbox, _) => self.open_inbox(),
            (Command::Sessions, words) => {
                let mut picker = Picker::loading(Topic::Sessions);
                picker.edit_query().set(words);
                self.picker = Some(picker);
                self.look_up(Job::ListSessions);
            }
            (Command::Model, "") => {
                let mut picker = Picker::new(Topic::Model, picker::models(&self.models, self.model()));
                picker.is_loading = true;
                self.picker = Some(picker);
                self.look_up(Job::ListModels);
            }
            (Command::Mode, "") => {
                let current = self.mode().map(|mode| mode.to_string());
                self.picker = Some(Picker::new(Topic::Mode, picker::modes(current.as_deref())));
            }
            (Command::Effort, "") => {
                self.picker = Some(Picker::new(Topic::Effort, picker::efforts(self.effort().as_deref())));
            }
            _ => return false,
        }
        true
    }

    fn open_inbox(&mut self) {
        for problem in &self.status.forge_problems {
            self.transcript.error(problem);
        }
        let entries = picker::inbox(&self.status);
        if !entries.is_empty() {
            self.picker = Some(Picker::new(Topic::Inbox, entries));
        } else if self.status.forge_problems.is_empty() {
            self.transcript.note("nothing is waiting for you");
        }
    }

    pub fn open_history(&mut self) {
        self.want_earlier_messages();
        self.picker = Some(Picker::loading(Topic::History));
        self.fill_history_picker();
    }

    pub fn want_earlier_messages(&mut self) {
        if self.earlier_messages == EarlierMessages::NotWanted {
            self.earlier_messages = EarlierMessages::Wanted;
        }
    }

    pub fn fill_history_picker(&mut self) {
        if let Some(picker) = self.picker.as_mut().filter(|picker| picker.topic == Topic::History) {
            picker.fill(picker::messages(self.input.history()));
            picker.is_loading = self.earlier_messages != EarlierMessages::Read;
        }
    }

    pub fn close_picker(&mut self, choice: Option<Choice>) {
        self.picker = None;
        if let Some(prompt) = &mut self.prompt {
            // A second Enter was meant for the list.
            prompt.pause_again();
        }
        self.settle_mode();
        match choice {
            Some(Choice::Setting(command, value)) => match setting_job(command, &value) {
                Ok(job) => self.enqueue(job),
                Err(error) => self.transcript.error(&error.to_string()),
            },
            Some(Choice::Session(id)) => self.enqueue(Job::Open(id)),
            Some(Choice::Interaction(id)) => {
                self.prompt = self.status.inbox.iter().find(|pending| pending.id == id).cloned().map(Prompt::new);
                if self.prompt.is_none() {
                    self.transcript.note("that was already answered elsewhere, or withdrawn");
                }
            }
            Some(Choice::Message(text)) => {
                self.clear_input();
                self.input.edit().set(&text);
                self.screen.hides_completions = true;
            }
            None => {}
        }
    }

    /// Empties the input. Up brings the text back, unless it is a secret.
    pub fn clear_input(&mut self) {
        let draft = self.input.take();
        if !self.is_typing_secret() && draft != "?" {
            self.input.add_to_history(&draft);
        }
    }
}

/// The job for `/model`, `/mode` or `/effort` with a value.
fn setting_job(command: Command, value: &str) -> Result<Job> {
    let mut patch = SessionPatch::default();
    match command {
        Command::Mode => patch.mode = Some(parse_choice(value).map_err(|why| anyhow!("/mode {value}: {why}"))?),
        Command::Effort => patch.effort = Some(parse_choice(value).map_err(|why| anyhow!("/effort {value}: {why}"))?),
        _ => patch.model = Some(value.to_owned()),
    }
    Ok(Job::Update(patch.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        transcript::tests::event,
        tui::{completion::Completion, jobs::JobOutcome, text::View},
    };

    fn sent_text(chat: &mut Chat, typed: &str) -> Option<String> {
        match chat.job_for_line(typed.to_owned()).unwrap()? {
            Job::Send(message) => Some(message.text),
            _ => None,
        }
    }

    fn finish_shell(chat: &mut Chat, output: &str) {
        chat.apply_outcome(Ok(JobOutcome::ShellOutput { command: "c".into(), output: output.into() }));
    }

    #[test]
    fn a_users_command_or_skill_keeps_a_name_that_the_app_has_too() {
        let mut chat = Chat::default();
        assert_eq!(sent_text(&mut chat, "/init").unwrap(), INIT_PROMPT);
        assert_eq!(sent_text(&mut chat, "/cost"), None);
        let own = ["/init", "$cost", "/clear", "/resume", "/diff"];
        chat.completions.own = own.map(|word| Completion { word: word.into(), description: String::new() }).into();
        for typed in ["/init now", "/cost", "/clear", "/resume"] {
            assert_eq!(sent_text(&mut chat, typed).unwrap(), typed);
        }
        assert_eq!(sent_text(&mut chat, "/diff"), None);
    }

    #[tokio::test]
    async fn a_new_session_says_that_the_former_one_still_works() {
        let mut chat =
            Chat { session: serde_json::from_value(crate::tui::tests::session()).unwrap(), ..Chat::default() };
        chat.apply_update(&event("turn.started", json!({"turn": 1})));
        chat.job_for_line("/clear".to_owned()).unwrap();
        let latest = chat.transcript.blocks(View { width: 80, is_expanded: false }).flatten().next().unwrap();
        assert_eq!(latest.to_string(), "the session s is still working; to return to it, type /resume s");
    }

    #[tokio::test]
    async fn output_that_arrives_during_a_send_goes_with_the_next_message() {
        let mut chat = Chat::default();
        let session = serde_json::from_value(crate::tui::tests::session()).unwrap();
        finish_shell(&mut chat, "BEFORE");
        assert!(sent_text(&mut chat, "one").unwrap().contains("BEFORE"));
        finish_shell(&mut chat, "DURING");
        // This is the first message, which also makes the session.
        chat.finish_job(Ok(JobOutcome::Sent(session)));
        let second = sent_text(&mut chat, "two").unwrap();
        assert!(second.contains("DURING") && !second.contains("BEFORE"), "{second}");

        finish_shell(&mut chat, "LATER");
        chat.finish_job(Err(anyhow!("refused")));
        assert_eq!(chat.input.text(), "two");
        let again = sent_text(&mut chat, "two").unwrap();
        assert_eq!(again, "two\n\nI have run this:\n$ c\nDURING\n\nI have run this:\n$ c\nLATER");
    }
}
