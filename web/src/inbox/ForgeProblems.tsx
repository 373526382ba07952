import { useQuery, usePolling } from "../api/query";
import type { Schemas } from "../api/types";
import { Notices } from "../ui/Notices";

type Problems = { errors: string[]; notes: string[] };

/** Why issues on a forge are not being started, if anything is wrong. Such a problem has no session, and so no card. */
export function useForgeProblems(): Problems | undefined {
  const status = useQuery<Schemas["ServerStatus"]>("/status", ["watch"]).data;
  const { errors = [], notes = [] } = status?.settings.find(({ section }) => section === "forges") ?? {};
  return errors.length + notes.length > 0 ? { errors, notes } : undefined;
}

export function ForgeProblems({ errors, notes }: Problems) {
  // A problem begins with an event, but ends without one.
  usePolling("watch");
  return (
    <section class="problems stack" tabIndex={0} aria-label="Problems with forges">
      <Notices errors={errors} notes={notes} />
    </section>
  );
}
