import { TokenField, type EntryKind } from "../ui/EntryForm";
import { Check, Field, Select } from "../ui/Form";

const KINDS = { ntfy: "ntfy (an app for phones)", webhook: "Webhook", desktop: "The server's desktop" };

type Entry = { kind: string; url: string; token_secret: string; brief: boolean };

const toFields = ({ kind = "ntfy", url = "", token_secret, brief = false }: Partial<Entry>) => ({
  kind: kind.toLowerCase(),
  url,
  token: "",
  hasToken: token_secret !== undefined,
  dropsToken: false as boolean,
  brief,
  wasBrief: brief,
});

/** `[notify.NAME]`. */
export const CHANNEL: EntryKind<Entry, ReturnType<typeof toFields>> = {
  section: "notify",
  toFields,
  toEntry: ({ kind, url, token, dropsToken, brief, wasBrief }) => ({
    kind,
    url: kind === "desktop" ? undefined : url.trim(),
    token_secret: dropsToken ? null : kind === "ntfy" ? token : undefined,
    // Unless it is set, `brief` of `[notifications]` applies.
    brief: brief || wasBrief ? brief : undefined,
  }),
  Inputs({ bind, isNew }) {
    const kind = bind("kind").value;
    const hasToken = bind("hasToken").value;
    return (
      <>
        {isNew && <Select label="Kind" options={KINDS} {...bind("kind")} />}
        {kind !== "desktop" && (
          <Field
            label="Address"
            type="url"
            placeholder={kind === "ntfy" ? "https://ntfy.sh/a-long-secret-topic" : "https://"}
            required
            {...bind("url")}
          />
        )}
        {kind === "ntfy" && !bind("dropsToken").value && (
          <TokenField label="Access token" hint="Only for a protected topic." isStored={hasToken} {...bind("token")} />
        )}
        {hasToken && <Check label="Remove the access token" {...bind("dropsToken")} />}
        <Check label="Send only the category and a link, with no details" {...bind("brief")} />
      </>
    );
  },
};
