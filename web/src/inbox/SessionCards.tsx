import { useState } from "preact/hooks";
import type { Interaction } from "../api/types";
import { InteractionCard } from "./InteractionCard";
import { useSeen } from "./seen";

/** What a session and its children wait for. A card that someone has begun to fill in stays until they are done with it. */
export function SessionCards({ session, waiting }: { session: string; waiting: Interaction[] }) {
  const [begun, setBegun] = useState<string[]>([]);
  const isWaiting = (id: string) => waiting.some((item) => item.id === id);
  const shown = useSeen(waiting).filter(({ id }) => isWaiting(id) || begun.includes(id));
  const release = (id: string) => setBegun((ids) => ids.filter((other) => other !== id));
  // When a card comes or goes, the others move.
  const place = shown.map(({ id }) => `${id} ${isWaiting(id)}`).join();
  return (
    <>
      {shown.map((item) => (
        <InteractionCard
          key={item.id}
          interaction={item}
          shownIn={session}
          isWaiting={isWaiting(item.id)}
          place={place}
          onBegun={() => setBegun((ids) => (ids.includes(item.id) ? ids : [...ids, item.id]))}
          onAnswered={() => release(item.id)}
          afterwards={<button onClick={() => release(item.id)}>Close</button>}
        />
      ))}
    </>
  );
}
