import { readFields, SchemaFields, type Schema } from "../inbox/SchemaFields";
import type { Values } from "../ui/Form";
import type { Workflow } from "./workflowList";

export type Inputs = Record<string, unknown>;

/** An input as the workflow's file declares it. */
type Declared = { type: string; description?: string | null; default?: unknown; options?: unknown[] | null };

type Props = {
  workflow: Workflow;
  /** The values to start from, in place of the defaults. */
  stored?: Inputs;
  /** The inputs that something else fills in. */
  leftOut?: string[];
};

function declaredInputs({ workflow, leftOut = [] }: Props) {
  const { inputs = {} } = (workflow.definition ?? {}) as { inputs?: Record<string, Declared> };
  return Object.entries(inputs).filter(([name]) => !leftOut.includes(name));
}

/** The command line stores every value as text, which the server reads as JSON if another type is declared. */
function typed(value: unknown, { type }: Declared): unknown {
  if (typeof value !== "string" || type === "string") return value;
  try {
    return JSON.parse(value);
  } catch {
    return value;
  }
}

/** Only a free text can be empty, and only one with a default is optional. */
const mayBeEmpty = (input: Declared) => input.type === "string" && !input.options && input.default != null;

function schemaOf(props: Props) {
  const properties: Record<string, Schema> = {};
  const required = [];
  for (const [name, input] of declaredInputs(props)) {
    properties[name] = {
      type: input.type,
      description: input.description ?? undefined,
      enum: input.options ?? undefined,
      default: typed(props.stored?.[name] ?? input.default, input),
    };
    if (!mayBeEmpty(input)) required.push(name);
  }
  return { properties, required };
}

export function WorkflowInputs(props: Props) {
  return <SchemaFields schema={schemaOf(props)} />;
}

/** The `stored` inputs, with those that were changed in the form. A text that was cleared is sent as empty. */
export function readInputs(props: Props, values: Values): Inputs {
  const schema = schemaOf(props);
  const given = readFields(schema, values);
  const inputs = { ...props.stored };
  for (const [name, { default: shown }] of Object.entries(schema.properties)) {
    const value = given[name] ?? "";
    // A text box drops line breaks, which is no change by the person.
    const isUnchanged =
      JSON.stringify(value) === JSON.stringify(shown) ||
      (typeof shown === "string" && value === shown.replace(/[\r\n]/g, ""));
    if (!isUnchanged) inputs[name] = value;
  }
  return inputs;
}
