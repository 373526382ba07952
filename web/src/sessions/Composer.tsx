import { useRef, useState } from "preact/hooks";
import { post } from "../api/client";
import { refresh } from "../api/feed";
import { useList } from "../api/query";
import type { Session } from "../api/types";
import { messageOf } from "../format";
import { Action } from "../ui/Action";
import { Icon } from "../ui/Icon";
import { useKeys } from "../ui/keys";
import { Notice } from "../ui/Page";
import { addImages, sendUnsent, setError, setImages, setText, useUnsent } from "./unsent";

const MAX_COMPLETIONS = 6;
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** The `$skill` or leading `/command` that is being typed, and what it may become. */
function useCompletions(session: string, typed: string) {
  const word = /(?:(?<=^|\s)\$|^\/)[\w:.-]*$/.exec(typed)?.[0] ?? "";
  const list = word && `/${word.startsWith("$") ? "skills" : "commands"}?session_id=${session}`;
  const known = useList<{ name: string; description: string }>(list || null).data ?? [];
  return { word, options: known.filter(({ name }) => name.startsWith(word.slice(1))).slice(0, MAX_COMPLETIONS) };
}

export function Composer({ session: { id, status } }: { session: Session }) {
  const { text, images, error, isEmpty } = useUnsent(id);
  const [caret, setCaret] = useState(0);
  const [chosen, setChosen] = useState(0);
  const area = useRef<HTMLTextAreaElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const { word, options } = useCompletions(id, text.slice(0, caret));
  const isBusy = status !== "idle";
  useKeys({ "/": () => area.current?.focus() });

  const submit = (queue = false) => sendUnsent(id, queue).then(refresh);

  function attach(given?: FileList | null) {
    const files = [...(given ?? [])];
    const isImage = ({ type }: File) => IMAGE_TYPES.includes(type);
    const refused = files.filter((file) => !isImage(file)).map(({ name }) => name);
    const advice = "Only PNG, JPEG, GIF and WebP images can be attached.";
    setError(id, refused.length > 0 ? `Not attached: ${refused.join(", ")}. ${advice}` : undefined);
    addImages(id, files.filter(isImage)).catch((cause: unknown) => setError(id, messageOf(cause)));
  }

  function complete(name: string) {
    area.current?.setRangeText(`${name} `, caret - word.length + 1, caret, "end");
    area.current?.focus();
    setText(id, area.current?.value ?? text);
    setCaret(0);
  }

  function onKeyDown(event: KeyboardEvent) {
    const { key } = event;
    const option = options[chosen];
    if (event.isComposing) return;
    if (option && (key === "Tab" || key === "Enter")) complete(option.name);
    else if (option && key === "ArrowDown") setChosen((chosen + 1) % options.length);
    else if (option && key === "ArrowUp") setChosen((chosen || options.length) - 1);
    else if (key === "Escape" && option) setCaret(0);
    else if (key === "Escape") area.current?.blur();
    // A phone's keyboard has no other way to make a new line.
    else if (key === "Enter" && !event.shiftKey && !matchMedia("(pointer: coarse)").matches) void submit(event.altKey);
    else return;
    event.preventDefault();
  }

  return (
    <div
      class="composer"
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => {
        event.preventDefault();
        attach(event.dataTransfer?.files);
      }}
    >
      {options.length > 0 && (
        <ul class="completions" role="listbox" id="completions" aria-label="Completions">
          {options.map(({ name, description }, index) => (
            <li
              key={name}
              id={`completion-${index}`}
              class="clip"
              role="option"
              aria-selected={index === chosen}
              onClick={() => complete(name)}
            >
              <span class="name">
                {word[0]}
                {name}
              </span>{" "}
              <span class="muted small">{description}</span>
            </li>
          ))}
        </ul>
      )}
      {error && <Notice tone="bad">{error}</Notice>}
      <textarea
        ref={area}
        rows={1}
        aria-label="Message"
        value={text}
        placeholder={isBusy ? "Steer the agent…" : "Message the agent. $ for skills, / for commands"}
        aria-controls={options.length ? "completions" : undefined}
        aria-activedescendant={options.length ? `completion-${chosen}` : undefined}
        onInput={({ currentTarget }) => {
          setText(id, currentTarget.value);
          setCaret(currentTarget.selectionStart);
          setChosen(0);
        }}
        onKeyDown={onKeyDown}
        onPaste={({ clipboardData }) => clipboardData?.files.length && attach(clipboardData.files)}
      />
      <div class="actions">
        <input
          ref={picker}
          type="file"
          accept={IMAGE_TYPES.join()}
          multiple
          hidden
          onChange={({ currentTarget }) => {
            attach(currentTarget.files);
            currentTarget.value = "";
          }}
        />
        <button class="quiet" aria-label="Attach images" title="Attach images" onClick={() => picker.current?.click()}>
          <Icon name="image" />
        </button>
        {images.map((url, index) => (
          <button
            key={index}
            class="thumbnail"
            aria-label={`Remove image ${index + 1}`}
            onClick={() => setImages(id, images.toSpliced(index, 1))}
          >
            <img src={url} alt="" />
            <Icon name="close" />
          </button>
        ))}
        <span class="grow" />
        {isBusy && <Action run={() => post(`/sessions/${id}/interrupt`)}>Interrupt</Action>}
        {/* It stays when there is no text, so that Interrupt never slides into its place. */}
        {isBusy && (
          <Action looksDisabled={isEmpty} run={() => submit(true)}>
            Queue
          </Action>
        )}
        <Action class="primary" run={submit}>
          {isBusy ? "Steer" : "Send"}
        </Action>
      </div>
    </div>
  );
}
