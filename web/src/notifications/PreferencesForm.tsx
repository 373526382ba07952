import type { ComponentChildren } from "preact";
import { send } from "../api/client";
import type { Schemas } from "../api/types";
import { timeZone } from "../format";
import { useEdits } from "../ui/edits";
import { Check, Field, Form } from "../ui/Form";
import { CATEGORIES, pathOf } from "./channel";

type Props = { channel: string; preferences: Schemas["Preferences"]; onSaved: () => void; also?: ComponentChildren };

/** What a channel is told, and when. */
export function PreferencesForm({ channel, preferences: { muted = [], quiet }, onSaved, also }: Props) {
  // Hours that were set with no zone are the server's, and stay so.
  const timezone = quiet ? quiet.timezone : timeZone;
  const categories = Object.keys(CATEGORIES) as (keyof typeof CATEGORIES)[];
  const wanted = useEdits(Object.fromEntries(categories.map((category) => [category, !muted.includes(category)])));
  const clock = (time?: string) => time?.trim().padStart(5, "0") ?? "";
  const hours = useEdits({ from: clock(quiet?.from), until: clock(quiet?.until) });

  async function submit() {
    await wanted.save((switched) =>
      hours.save(({ from, until }) =>
        send("PATCH", `${pathOf(channel)}/preferences`, {
          mute: categories.filter((category) => switched[category] === false),
          unmute: categories.filter((category) => switched[category] === true),
          quiet_from: from,
          quiet_until: until,
          timezone: !quiet && from ? timezone : undefined,
        }),
      ),
    );
    onSaved();
  }
  return (
    <Form submit="Save" onSubmit={submit} also={also}>
      <fieldset class="field">
        <legend>Notify when</legend>
        <div class="pairs tight">
          {Object.entries(CATEGORIES).map(([category, label]) => (
            <Check key={category} label={label} {...wanted.bind(category)} />
          ))}
        </div>
      </fieldset>
      <div class="field">
        <div class="halves">
          <Field label="Quiet from" type="time" {...hours.bind("from")} />
          <Field label="Until" type="time" {...hours.bind("until")} />
        </div>
        <small class="muted">Notifications wait until then. In {timezone ?? "the server's time zone"}.</small>
      </div>
    </Form>
  );
}
