import { useEffect, useMemo } from "preact/hooks";
import { Store, useStore } from "../store";

/** Longer text would hold up the page while it was coloured. */
const MAX_HIGHLIGHTED = 20_000;
/** Characters that hide or reorder text, by which a command could pass for another. */
const UNSEEN = /(?![\t\n\r])[\p{Cc}\p{Bidi_Control}\u200b\u2060\ufeff]/gu;

const highlighter = new Store<typeof import("./highlight") | null>(null);

export const reveal = (text: string) => text.replace(UNSEEN, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`);

/** A file's name, in which a tab or a line break is unexpected too. */
export const revealName = (name: string) =>
  reveal(name).replace(/[\t\n\r]/g, (found) => JSON.stringify(found).slice(1, -1));

// eslint-disable-next-line no-control-regex -- terminal colours begin with the escape character
const COLOURS = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** A command's output, without the codes that colour it in a terminal. */
export const plainOutput = (output: string) => output.replace(COLOURS, "").trimEnd();

export function Highlighted({ text, language }: { text: string; language?: string }) {
  const loaded = useStore(highlighter);
  useEffect(() => {
    // If the grammars cannot be fetched, the text stays plain.
    if (language && !loaded)
      import("./highlight").then(
        (module) => highlighter.set(module),
        () => undefined,
      );
  }, [language]);
  return useMemo(() => {
    const shown = reveal(text);
    return <>{loaded && language && text.length < MAX_HIGHLIGHTED ? loaded.highlight(shown, language) : shown}</>;
  }, [text, language, loaded]);
}

export function Code(props: { text: string; language?: string }) {
  return (
    <pre class="code">
      <code>
        <Highlighted {...props} />
      </code>
    </pre>
  );
}
