import { useLayoutEffect, useState } from "preact/hooks";

/** Longer than the gap of a double click or a double press. */
const SETTLE_MS = 600;

/**
 * Whether a card has been in its place for long enough to be seen. The wait starts again when `place` changes, and on
 * `restart`, so that presses which keep coming never get through.
 */
export function useSettled(place = "") {
  const [restarts, setRestarts] = useState(0);
  const [settledIn, setSettledIn] = useState<string>();
  useLayoutEffect(() => {
    setSettledIn(undefined);
    const timer = setTimeout(() => setSettledIn(place), SETTLE_MS);
    return () => clearTimeout(timer);
  }, [place, restarts]);
  return { isSettled: settledIn === place, restart: () => setRestarts((count) => count + 1) };
}
