// How a list of sessions is arranged: by project, with what needs a person first.

import type { Schemas, Session } from "../api/types";

export type Tree = { session: Session; children: Tree[] };
export type Project = { key: string; folder: string; environment: string; trees: Tree[] };

const AT_REST = 2;
const URGENCY: Partial<Record<Schemas["SessionState"], number>> = { needs_you: 0, running: 1, waiting: 1, merging: 1 };

const membersOf = ({ session, children }: Tree): Session[] => [session, ...children.flatMap(membersOf)];
const urgencyOf = (tree: Tree) => Math.min(...membersOf(tree).map(({ state }) => URGENCY[state] ?? AT_REST));

/**
 * Those that need a person come first, and then those at work. Each step makes a session the most recently used, so
 * these are sorted by their start, or they would keep changing places. The rest keep their order.
 */
function compareTrees(one: Tree, other: Tree) {
  const urgency = urgencyOf(one);
  if (urgency !== urgencyOf(other)) return urgency - urgencyOf(other);
  return urgency === AT_REST ? 0 : Date.parse(other.session.created_at) - Date.parse(one.session.created_at);
}

/** Puts each session beneath its parent, if that is among them. */
export function treesOf(sessions: Session[]): Tree[] {
  const trees = new Map(sessions.map((session): [string, Tree] => [session.id, { session, children: [] }]));
  const tops: Tree[] = [];
  for (const tree of trees.values()) (trees.get(tree.session.parent_id ?? "")?.children ?? tops).push(tree);
  for (const { children } of trees.values()) children.sort(compareTrees);
  return tops.sort(compareTrees);
}

/** The projects, in the order of their first sessions. */
export function projectsOf(sessions: Session[]): Project[] {
  const projects = new Map<string, Project>();
  for (const tree of treesOf(sessions)) {
    const { project: folder, environment } = tree.session;
    const key = `${environment}:${folder}`;
    const project = projects.get(key) ?? { key, folder, environment, trees: [] };
    project.trees.push(tree);
    projects.set(key, project);
  }
  return [...projects.values()];
}
