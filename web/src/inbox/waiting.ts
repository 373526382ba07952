import { useList, type Query } from "../api/query";
import type { Change, Interaction } from "../api/types";
import { useChanges } from "../changes/queries";

/** Tells a change's place in the address from an interaction's id. */
const CHANGE_PREFIX = "change-";

/** All that waits for a person. */
export type Waiting = { interactions: Query<Interaction[]>; changes: Query<Change[]> };

/** One entry of the inbox. */
export type Item =
  | { id: string; interaction: Interaction; change?: undefined }
  | { id: string; change: Change; interaction?: undefined };

export function useWaiting(): Waiting {
  return {
    interactions: useList<Interaction>("/interactions?status=pending", ["interaction", "title", "event"]),
    changes: useChanges("needs_person=true"),
  };
}

export const interactionItem = (interaction: Interaction): Item => ({ id: interaction.id, interaction });
export const changeItem = (change: Change): Item => ({ id: CHANGE_PREFIX + change.session_id, change });

/** The session whose change the item with this id is, if it is a change. */
export const sessionOfChangeItem = (id?: string) =>
  id?.startsWith(CHANGE_PREFIX) ? id.slice(CHANGE_PREFIX.length) : undefined;
