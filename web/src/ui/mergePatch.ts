export type Table = Record<string, unknown>;

const isTable = (value: unknown): value is Table =>
  typeof value === "object" && value !== null && !Array.isArray(value);
const isEmpty = (value: unknown) => value === undefined || value === "" || (Array.isArray(value) && value.length === 0);

/** The JSON merge patch that turns `before` into `after`. An empty text or list counts as no value. */
export function mergePatch(before: Table, after: Table): Table {
  const changes: [string, unknown][] = [];
  for (const key of new Set([...Object.keys(before), ...Object.keys(after)])) {
    const old = Object.hasOwn(before, key) ? before[key] : undefined;
    const now = Object.hasOwn(after, key) ? after[key] : undefined;
    if (isTable(now)) {
      const inner = mergePatch(isTable(old) ? old : {}, now);
      if (Object.keys(inner).length > 0) changes.push([key, inner]);
    } else if (isEmpty(now)) {
      if (!isEmpty(old)) changes.push([key, null]);
    } else if (JSON.stringify(old) !== JSON.stringify(now)) {
      changes.push([key, now]);
    }
  }
  return Object.fromEntries(changes);
}
