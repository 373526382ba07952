import { useLayoutEffect, useState } from "preact/hooks";
import { useQuery } from "../api/query";
import type { Interaction } from "../api/types";
import { replace } from "../router";
import { useStore } from "../store";
import { narrow } from "../ui/media";
import { useSeen } from "./seen";
import { changeItem, interactionItem, sessionOfChangeItem, type Item, type Waiting } from "./waiting";

const select = (item: { id: string }) => replace(`/inbox/${item.id}`);

/**
 * Which item the inbox shows. It is always the one whose `id` is in the address, and only what the person does here moves
 * that on. An item that arrives, or an answer given elsewhere, never puts another card under their hands.
 */
export function useSelection({ interactions, changes }: Waiting, id?: string) {
  const isNarrow = useStore(narrow);
  // The list is fetched again only after an answer, so for a moment it still has those.
  const [answered, setAnswered] = useState<string[]>([]);
  // Approvals must not be held up by changes that cannot be loaded.
  const isLoaded = Boolean(interactions.data && (changes.data || changes.error));
  const asking = (interactions.data ?? []).map(interactionItem);
  const finished = (changes.data ?? []).map(changeItem);
  const listed = new Set([...asking, ...finished].map((item) => item.id));
  const waits = (item: Item) => listed.has(item.id) && !answered.includes(item.id);

  // Interactions come first, since each holds up an agent.
  const seen: Item[] = [...useSeen(asking), ...useSeen(finished)];
  const waiting = seen.filter(waits);
  const position = seen.findIndex((item) => item.id === id);
  const known = seen[position];
  // A link may lead to one that was answered earlier, or give only the start of an id.
  const changeOf = sessionOfChangeItem(id);
  const isLinked = id && isLoaded && !known && !changeOf;
  const linked = useQuery<Interaction>(isLinked ? `/interactions/${id}` : null, ["interaction"]);
  const interaction = known?.interaction ? { data: known.interaction } : linked;
  const isWaiting = known ? waits(known) : linked.data?.status === "pending";
  const next = seen.slice(position + 1).find(waits);
  const previous = seen.slice(0, Math.max(position, 0)).findLast(waits);

  // With room for one pane, several items are shown as a list, and none is chosen for the person.
  const first = !isLoaded || (isNarrow && waiting.length > 1) ? undefined : waiting[0];
  const target = id ? linked.data : first;
  useLayoutEffect(() => {
    if (target && target.id !== id) select(target);
  }, [target?.id, id]);

  // After an answer it goes only forward: the items before this one were skipped on purpose.
  const lastAnswered = answered.at(-1);
  useLayoutEffect(() => {
    if (!id || id !== lastAnswered) return;
    if (next) select(next);
    else if (waiting.length === 0) replace("/inbox");
  }, [lastAnswered]);

  const onAnswered = (item: Interaction) => setAnswered((ids) => [...ids, item.id]);
  return { isLoaded, waiting, interaction, changeOf, isWaiting, next, previous, select, onAnswered };
}
