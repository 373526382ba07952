import { useQuery } from "../api/query";
import { useEntries } from "../api/settings";
import type { Schemas } from "../api/types";
import { AddEntry, EntryActions, TokenField, type EntryKind } from "../ui/EntryForm";
import { Check, Field, Select } from "../ui/Form";
import { Notices } from "../ui/Notices";
import { List, Row, Section } from "../ui/Page";
import { Watches } from "./Watches";

const KINDS: Record<string, string> = { github: "GitHub", gitlab: "GitLab", gitea: "Gitea" };

type Entry = { kind: string; url: string; token_secret: string; token_env: string; auto_merge: boolean };

const toFields = ({ kind = "github", url = "", token_secret, token_env = "", auto_merge = false }: Partial<Entry>) => ({
  kind: kind.toLowerCase(),
  url,
  token: "",
  hasToken: Boolean(token_secret ?? token_env),
  token_env,
  auto_merge,
});

/** `[forges.NAME]`. */
const FORGE: EntryKind<Entry, ReturnType<typeof toFields>> = {
  section: "forges",
  toFields,
  toEntry: ({ kind, url, token, token_env, auto_merge }) => ({
    kind,
    url: url.trim(),
    ...(token ? { token_secret: token } : { token_env }),
    auto_merge: auto_merge || undefined,
  }),
  Inputs({ bind, isNew }) {
    const kind = bind("kind").value;
    const hasPublicServer = kind !== "gitea";
    const isPublic = hasPublicServer && !bind("url").value;
    const program = kind === "github" ? "gh" : "glab";
    return (
      <>
        {isNew && <Select label="Kind" options={KINDS} {...bind("kind")} />}
        <Field
          label="Address"
          type="url"
          placeholder="https://git.example"
          hint={hasPublicServer ? `Leave it empty for ${kind}.com.` : undefined}
          required={!hasPublicServer}
          {...bind("url")}
        />
        <TokenField
          label="Access token"
          hint={isPublic ? `Leave it empty to use the login of ${program}.` : "Its user must be allowed to push."}
          isStored={bind("hasToken").value}
          {...bind("token")}
        />
        <Check label="Merge a pull request once its checks pass, with no approval" {...bind("auto_merge")} />
      </>
    );
  },
};

function summary({ kind = "", url, auto_merge }: Partial<Entry>) {
  const address = url ?? `${kind.toLowerCase()}.com`;
  return [KINDS[kind.toLowerCase()], address, auto_merge && "merges automatically"].filter(Boolean).join(" · ");
}

export function Forges() {
  const forges = useEntries("forges");
  const status = useQuery<Schemas["ServerStatus"]>("/status", ["settings", "watch"]).data;
  const { errors = [], notes } = status?.settings.find(({ section }) => section === "forges") ?? {};
  const isInRow = (error: string) => forges.data?.some((forge) => forge.error === error);
  return (
    <>
      <Section title="Forges" actions={<AddEntry kind={FORGE} label="Add forge" />}>
        <Notices errors={errors.filter((error) => !isInRow(error))} notes={notes} />
        <List
          query={forges}
          empty="Add a GitHub, GitLab or Gitea server for pull requests. For github.com and gitlab.com, a login with gh or glab is enough."
        >
          {(listed) => (
            <Row
              key={listed.name}
              title={listed.name}
              detail={listed.entry && summary(listed.entry)}
              error={listed.error}
            >
              <EntryActions
                kind={FORGE}
                listed={listed}
                effect="Drover stops using its token, and stops watching its repositories."
              />
            </Row>
          )}
        </List>
      </Section>
      <Watches forges={forges.data?.filter(({ entry }) => entry) ?? []} />
    </>
  );
}
