import { useRef } from "preact/hooks";
import type { Interaction } from "../api/types";

/**
 * Every item that has waited while this screen was open, in the order of the queue. One that is answered elsewhere stays
 * here, so that its card can stay under the hands of whoever was answering it.
 */
export function useSeen(waiting: Interaction[]) {
  const seen = useRef(new Map<string, Interaction>()).current;
  for (const item of waiting) seen.set(item.id, item);
  return [...seen.values()];
}
