import { useRef } from "preact/hooks";

/**
 * Every item that has waited while this screen was open, in the order of the queue. One that is answered elsewhere stays
 * here, so that its card can stay under the hands of whoever was answering it.
 */
export function useSeen<Item extends { id: string }>(waiting: Item[]) {
  const seen = useRef(new Map<string, Item>()).current;
  for (const item of waiting) seen.set(item.id, item);
  return [...seen.values()];
}
