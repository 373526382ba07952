import { useIsOwner } from "../access/role";
import { get, getAll } from "../api/client";
import { useQuery } from "../api/query";
import type { Page, Schemas } from "../api/types";
import { messageOf } from "../format";

export type Workflow = Schemas["Workflow"];
export type Place = { cwd: string; environment: string };

/** A trusted repository and its own workflows. `problem` says why they cannot be listed. */
export type Repository = { id: string; place: Place; workflows: Workflow[]; problem?: string };

/** The `source` of a repository's own workflows. */
const PROJECT = "project";

/** The workflows that a session in this folder can run. With no folder, those that can run anywhere. */
export function workflowsPath(place?: Place) {
  return place ? `/workflows?${new URLSearchParams(place)}` : "/workflows";
}

/** A project's id is its folder, after `ENVIRONMENT:` if it is on another machine. */
function placeOf(project: string): Place {
  const [, environment = "local", cwd = project] = /^([^/:]+):(.*)$/s.exec(project) ?? [];
  return { cwd, environment };
}

export async function loadRepository(id: string, signal?: AbortSignal): Promise<Repository> {
  const place = placeOf(id);
  try {
    const { items } = await getAll<Page<Workflow>>(workflowsPath(place), signal);
    const workflows = items.filter(({ source }) => source === PROJECT);
    if (workflows.length > 0) return { id, place, workflows };
    const { trusted, error } = await get<Schemas["Project"]>(`/project?${new URLSearchParams(place)}`, signal);
    const changed = "Its files have changed since you trusted it. Trust it again to use any workflows that it has.";
    return { id, place, workflows, problem: trusted ? undefined : (error ?? changed) };
  } catch (error) {
    return { id, place, workflows: [], problem: messageOf(error) };
  }
}

/** The ids of the trusted repositories. Only an owner may read the policy, so a viewer gets none. */
export function useTrustedRepositories() {
  const policy = useQuery<Schemas["Policy"]>(useIsOwner() ? "/policy" : null, ["policy"]);
  return policy.data?.trusted.map(({ project }) => project) ?? [];
}

/**
 * The name by which a session in `place` knows a workflow. A repository's workflow takes a name first, and another of
 * that name gets its source in front.
 */
export async function nameAt(place: Place, { name, source }: Workflow) {
  const { items } = await getAll<Page<Workflow>>(workflowsPath(place));
  const qualified = `${source.toLowerCase()}:${name}`;
  const same = items.find((other) => other.source === source && [name, qualified].includes(other.name));
  if (!same) throw new Error(`The workflow ${name} cannot run in ${place.cwd}. Choose a folder of its repository.`);
  return same.name;
}
