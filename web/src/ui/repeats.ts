// Keeps a double click or a held key from acting twice, or on a button that has taken the first one's place.

/** The longest gap that desktops count as a double click by default. */
const DOUBLE_CLICK_MS = 500;

/** For a moment, whichever button is at this point takes no click. It is looked for again whenever the page changes. */
function shield(x: number, y: number) {
  const shielded = new Set<HTMLElement>();
  const cover = () => {
    const button = document.elementFromPoint(x, y)?.closest("button");
    if (!button || shielded.has(button)) return;
    shielded.add(button);
    button.style.pointerEvents = "none";
  };
  const observer = new MutationObserver(cover);
  observer.observe(document.body, { childList: true, characterData: true, subtree: true });
  cover();
  setTimeout(() => {
    observer.disconnect();
    for (const button of shielded) button.style.pointerEvents = "";
  }, DOUBLE_CLICK_MS);
}

function onClick({ target, detail, clientX, clientY }: MouseEvent) {
  const isFromPointer = detail > 0;
  if (isFromPointer && target instanceof Element && target.closest("button, a")) shield(clientX, clientY);
}

function onKeyDown(event: KeyboardEvent) {
  const { repeat, key, target, ctrlKey, metaKey } = event;
  if (!repeat || key !== "Enter") return;
  const makesNewLine = target instanceof HTMLTextAreaElement && !ctrlKey && !metaKey;
  if (makesNewLine) return;
  event.preventDefault();
  event.stopPropagation();
}

export function ignoreRepeatedInput() {
  addEventListener("click", onClick, { capture: true });
  addEventListener("keydown", onKeyDown, { capture: true });
}
