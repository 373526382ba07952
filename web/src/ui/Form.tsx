import type { ComponentChildren, InputHTMLAttributes } from "preact";
import { useId, useState } from "preact/hooks";
import { refresh } from "../api/feed";
import { messageOf } from "../format";
import { FormDraft, KEEP_DRAFT, useSavedField, writeDraft } from "./drafts";
import { warn } from "./messages";
import { Notice } from "./Page";

/** What was filled in, by name. Empty fields are left out. */
export type Values = Partial<Record<string, string>>;

type FormProps = {
  submit: string;
  isDangerous?: boolean;
  /** Only how the button looks: `onSubmit` is still called. */
  looksDisabled?: boolean;
  onSubmit: (values: Values) => Promise<unknown>;
  /** Stands beside the submit button. */
  also?: ComponentChildren;
  /** The name under which its fields are kept until it is submitted. Passwords and ticks are not kept. */
  draft?: string;
  children?: ComponentChildren;
};

export function Form({ submit, isDangerous, looksDisabled, onSubmit, also, draft, children }: FormProps) {
  const [state, setState] = useState<{ isBusy?: boolean; error?: string }>({});
  const start = async (form: HTMLFormElement) => {
    if (state.isBusy) return;
    setState({ isBusy: true });
    const values = Object.fromEntries([...new FormData(form)].filter(([, value]) => value !== "")) as Values;
    try {
      const result = await onSubmit(values);
      if (draft && result !== KEEP_DRAFT) writeDraft(draft, {});
      setState({});
      refresh();
    } catch (error) {
      // Its dialog may have been closed meanwhile.
      if (form.isConnected) setState({ error: messageOf(error) });
      else warn(messageOf(error));
    }
  };
  return (
    <form
      class="stack"
      onSubmit={(event) => {
        event.preventDefault();
        void start(event.currentTarget);
      }}
      onKeyDown={(event) => {
        if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
      }}
    >
      <FormDraft.Provider value={draft}>{children}</FormDraft.Provider>
      {state.error && <Notice tone="bad">{state.error}</Notice>}
      <div class="actions">
        <button class={isDangerous ? "danger" : "primary"} aria-disabled={state.isBusy || looksDisabled}>
          {submit}
        </button>
        {also}
      </div>
    </form>
  );
}

type Labelled = { label: string; hint?: string; name?: string; required?: boolean };

function Control({
  label,
  hint,
  children,
}: Labelled & { children: (link: { id: string; "aria-describedby"?: string }) => ComponentChildren }) {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {children({ id, "aria-describedby": hint && `${id}-hint` })}
      {hint && (
        <small id={`${id}-hint`} class="muted">
          {hint}
        </small>
      )}
    </div>
  );
}

export function Field({
  label,
  hint,
  suggestions,
  onEdit,
  ...input
}: Labelled & InputHTMLAttributes<HTMLInputElement> & { suggestions?: string[]; onEdit?: (value: string) => void }) {
  const isKept = input.type !== "password" && input.value === undefined;
  const [saved, remember] = useSavedField(isKept ? input.name : undefined);
  return (
    <Control label={label} hint={hint}>
      {(link) => (
        <>
          <input
            autocomplete="off"
            autocapitalize="off"
            spellcheck={false}
            list={suggestions && `${link.id}-list`}
            onInput={({ currentTarget }) => {
              remember(currentTarget.value);
              onEdit?.(currentTarget.value);
            }}
            {...link}
            {...(input as object)}
            {...(saved !== undefined && { defaultValue: saved })}
          />
          {suggestions && (
            <datalist id={`${link.id}-list`}>
              {suggestions.map((value) => (
                <option key={value} value={value} />
              ))}
            </datalist>
          )}
        </>
      )}
    </Control>
  );
}

type TextAreaProps = Labelled & {
  placeholder?: string;
  defaultValue?: string;
  value?: string;
  onEdit?: (value: string) => void;
};

export function TextArea({ label, hint, onEdit, ...area }: TextAreaProps) {
  const [saved, remember] = useSavedField(area.name);
  const edit = (text: string) => {
    remember(text);
    onEdit?.(text);
  };
  return (
    <Control label={label} hint={hint}>
      {(link) => (
        <textarea
          rows={4}
          {...link}
          {...area}
          defaultValue={saved ?? area.defaultValue}
          onInput={({ currentTarget }) => edit(currentTarget.value)}
        />
      )}
    </Control>
  );
}

type SelectProps = Labelled & {
  /** The values, or each value with its name. */
  options: readonly string[] | Record<string, string>;
  value?: string;
  onPick?: (value: string) => void;
  /** With this, it always shows `value`. Otherwise `value` is only where it starts. */
  onEdit?: (value: string) => void;
};

export function Select({ label, hint, options, value, onPick, onEdit, ...select }: SelectProps) {
  const [picked, setPicked] = useState<string>();
  const entries = Array.isArray(options) ? options.map((option: string) => [option, option]) : Object.entries(options);
  const [saved, remember] = useSavedField(onEdit ? undefined : select.name);
  const restored = entries.some(([option]) => option === saved) ? saved : undefined;
  return (
    <Control label={label} hint={hint}>
      {(link) => (
        <select
          {...link}
          {...select}
          value={picked ?? restored ?? value ?? entries[0]?.[0]}
          onChange={({ currentTarget }) => {
            remember(currentTarget.value);
            (onEdit ?? setPicked)(currentTarget.value);
            onPick?.(currentTarget.value);
          }}
        >
          {entries.map(([option, name]) => (
            <option key={option} value={option}>
              {name}
            </option>
          ))}
        </select>
      )}
    </Control>
  );
}

type CheckProps = { label: string; name?: string; value?: boolean; onEdit?: (value: boolean) => void };

export function Check({ label, name, value, onEdit }: CheckProps) {
  return (
    <label class="check">
      <input
        type="checkbox"
        name={name}
        checked={value}
        onChange={({ currentTarget }) => onEdit?.(currentTarget.checked)}
      />{" "}
      {label}
    </label>
  );
}
