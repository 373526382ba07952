import { useEntries } from "../api/settings";
import type { Schemas } from "../api/types";
import { plural } from "../format";
import { defaultsOf, SessionDefaults, type Defaults } from "../sessions/SessionDefaults";
import { AddEntry, EntryActions, TokenField, type EntryKind } from "../ui/EntryForm";
import { Check, Field, Select } from "../ui/Form";
import { List, Row, Section, Status } from "../ui/Page";

const KINDS: Record<string, string> = { telegram: "Telegram", slack: "Slack" };

type Entry = Defaults & { kind: string; users: (string | number)[]; cwd: string; worktree: boolean };

const toFields = ({ kind = "telegram", users = [], cwd = "", worktree = false, ...rest }: Partial<Entry>) => ({
  kind: kind.toLowerCase(),
  token: "",
  appToken: "",
  users: users.join(", "),
  cwd,
  worktree,
  ...defaultsOf(rest),
});

/** `[chat.NAME]`. */
const BOT: EntryKind<Entry, ReturnType<typeof toFields>> = {
  section: "chat",
  toFields,
  toEntry: ({ token, appToken, users, worktree, ...rest }) => ({
    ...rest,
    token_secret: token,
    app_token_secret: rest.kind === "slack" ? appToken : undefined,
    users: users.match(/[^\s,]+/g) ?? [],
    worktree: worktree || undefined,
  }),
  Inputs({ bind, isNew }) {
    const isSlack = bind("kind").value === "slack";
    return (
      <>
        {isNew && <Select label="Service" options={KINDS} {...bind("kind")} />}
        <TokenField
          label="Bot token"
          hint={isSlack ? "It starts with xoxb-." : "@BotFather gives you one when you create a bot."}
          isStored={!isNew}
          required
          {...bind("token")}
        />
        {isSlack && (
          <TokenField label="App token" hint="It starts with xapp-." isStored={!isNew} required {...bind("appToken")} />
        )}
        <Field
          label="User ids"
          placeholder={isSlack ? "U012AB3CD" : "123456789"}
          hint="These users have full control. Or leave it empty, get a code under Devices, and send the bot /pair CODE."
          {...bind("users")}
        />
        <Field label="Folder" placeholder="/path/to/project" required {...bind("cwd")} />
        <SessionDefaults bind={bind} />
        <Check label="Give each session its own git worktree" {...bind("worktree")} />
      </>
    );
  },
};

function summary({ kind = "", cwd, users = [] }: Partial<Entry>) {
  const heard = users.length ? plural(users.length, "user") : "paired users only";
  return [KINDS[kind.toLowerCase()], cwd, heard].join(" · ");
}

export function Bots({ channels }: { channels: Schemas["Channel"][] }) {
  return (
    <Section title="Chat bots" actions={<AddEntry kind={BOT} label="Add chat bot" />}>
      <List query={useEntries("chat")} empty="No chat bots. With a bot, you can give tasks from Telegram or Slack.">
        {(listed) => {
          const channel = channels.find(({ name }) => name === `chat:${listed.name}`);
          return (
            <Row
              key={listed.name}
              title={listed.name}
              detail={listed.entry && summary(listed.entry)}
              error={listed.error ?? channel?.error}
            >
              <Status status={listed.entry ? (channel?.status ?? "starting") : "failed"} />
              <EntryActions
                kind={BOT}
                listed={listed}
                effect="The bot stops answering, and the users who paired with it are signed out. Its sessions stay."
              />
            </Row>
          );
        }}
      </List>
    </Section>
  );
}
