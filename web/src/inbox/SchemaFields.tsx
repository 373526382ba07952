import { asText, capitalise } from "../format";
import { FormDraft, useSavedField } from "../ui/drafts";
import { Field, Select, TextArea, type Values } from "../ui/Form";

/** The part of JSON Schema that gets a control of its own. Anything else is typed as JSON. */
export type Schema = {
  type?: string;
  title?: string;
  description?: string;
  default?: unknown;
  format?: string;
  writeOnly?: boolean;
  enum?: unknown[];
  /** Answers on offer, where any other is taken too. */
  examples?: unknown[];
  oneOf?: { const?: unknown; title?: string }[];
  minimum?: number;
  maximum?: number;
  properties?: Record<string, Schema>;
  required?: string[];
  /** The items of a list of fixed length, such as the answers to several questions. */
  prefixItems?: Schema[];
};

const MAX_RADIOS = 6;
const INPUT_TYPES: Record<string, string> = { email: "email", uri: "url", date: "date" };

/** Each choice's name, by its value as JSON. */
function choicesOf(schema: Schema): [string, string][] | undefined {
  if (schema.type === "boolean")
    return [
      ["true", "Yes"],
      ["false", "No"],
    ];
  if (schema.enum) return schema.enum.map((value) => [JSON.stringify(value), asText(value)]);
  if (!schema.oneOf?.every((choice) => "const" in choice)) return undefined;
  return schema.oneOf.map((choice) => [JSON.stringify(choice.const), choice.title ?? asText(choice.const)]);
}

const isText = (schema: Schema) => (schema.type ?? "string") === "string" && !choicesOf(schema);

const labelOf = (id: string, schema: Schema) => schema.title ?? capitalise(id.replaceAll("_", " "));

type Entry = { id: string; field: Schema; required?: boolean };

const itemsOf = ({ id, field, required }: Entry) =>
  field.prefixItems?.map((item, index): Entry => ({ id: `${id} ${index + 1}`, field: item, required }));
const propertiesOf = ({ properties = {}, required }: Schema) =>
  Object.entries(properties).map(([id, field]): Entry => ({ id, field, required: required?.includes(id) }));

/** One entry for each control. Each item of a list of fixed length has its own. */
const controlsOf = (schema: Schema) => propertiesOf(schema).flatMap((entry) => itemsOf(entry) ?? entry);

const marksSecret = (schema: Schema) => JSON.stringify(schema).includes('"writeOnly":true');

/** Whether the answer to a property may be secret. The mark can also reach it from elsewhere, as by `$ref` or `allOf`. */
function maybeSecret(property: Schema, form: Schema) {
  const hasReferences = /"\$(ref|dynamicRef|recursiveRef)"/.test(JSON.stringify(form));
  return marksSecret(property) || marksSecret(hasReferences ? form : { ...form, properties: undefined });
}

export function SchemaFields({ schema }: { schema: Schema }) {
  const secrets = propertiesOf(schema)
    .filter(({ field }) => maybeSecret(field, schema))
    .flatMap((entry) => itemsOf(entry) ?? entry);
  return (
    <>
      {controlsOf(schema).map(({ id: key, field, required }) => {
        const writeOnly = secrets.some(({ id }) => id === key);
        const control = <SchemaField key={key} id={key} schema={{ ...field, writeOnly }} required={required} />;
        // A secret is never stored in the browser.
        return writeOnly ? (
          <FormDraft.Provider key={key} value={undefined}>
            {control}
          </FormDraft.Provider>
        ) : (
          control
        );
      })}
    </>
  );
}

/** The fields and their options, for someone who cannot answer. */
export function SchemaSummary({ schema }: { schema: Schema }) {
  return (
    <>
      {controlsOf(schema).map(({ id, field }) => {
        const options = choicesOf(field)?.map(([, name]) => name) ?? field.examples?.map(asText);
        // A plain question's one field says nothing more than the question.
        if (id === "answer" && !options && !field.description) return null;
        return (
          <div key={id} class="field">
            <span class="name">{id === "answer" && options ? "Options" : labelOf(id, field)}</span>
            {options && (
              <ul class="options">
                {options.map((name, index) => (
                  <li key={index}>{name}</li>
                ))}
              </ul>
            )}
            {field.description && <small class="muted verbatim">{field.description}</small>}
          </div>
        );
      })}
    </>
  );
}

function SchemaField({ id, schema, required }: { id: string; schema: Schema; required?: boolean }) {
  const label = labelOf(id, schema);
  const examples = schema.examples?.map(asText);
  const offer = examples && `Options: ${examples.join(", ")}. You can also type another answer.`;
  const hint = [schema.description, offer].filter(Boolean).join(" ") || undefined;
  const common = { label, name: `field.${id}`, hint, required };
  const defaultValue = schema.default == null ? undefined : asText(schema.default);
  const choices = choicesOf(schema);
  const [saved, remember] = useSavedField(common.name);
  const chosen = saved ?? (JSON.stringify(schema.default) as string | undefined);

  if (choices && choices.length > MAX_RADIOS)
    return <Select {...common} value={chosen ?? ""} options={{ "": "Choose…", ...Object.fromEntries(choices) }} />;
  if (choices) {
    return (
      <fieldset class="field">
        <legend>{label}</legend>
        <div class="actions">
          {choices.map(([value, name]) => (
            <label key={value} class="check choice">
              <input
                type="radio"
                name={common.name}
                value={value}
                required={required}
                defaultChecked={value === chosen}
                onChange={() => remember(value)}
              />
              {name}
            </label>
          ))}
        </div>
        {common.hint && <small class="muted">{common.hint}</small>}
      </fieldset>
    );
  }
  if (schema.type === "number" || schema.type === "integer") {
    return (
      <Field
        {...common}
        type="number"
        step={schema.type === "integer" ? 1 : "any"}
        min={schema.minimum}
        max={schema.maximum}
        defaultValue={defaultValue}
      />
    );
  }
  if (!isText(schema))
    return <TextArea {...common} placeholder={`A JSON ${schema.type}`} defaultValue={defaultValue} />;
  return (
    <Field
      {...common}
      type={schema.writeOnly ? "password" : (INPUT_TYPES[schema.format ?? ""] ?? "text")}
      suggestions={examples}
      defaultValue={defaultValue}
    />
  );
}

/** The answer that those fields hold, with each value in its schema's type. */
export function readFields(schema: Schema, values: Values) {
  const entries = propertiesOf(schema).map((entry): [string, unknown] => {
    const items = itemsOf(entry)?.map((item) => readField(item, values));
    return [entry.id, items?.some((item) => item !== undefined) ? items : readField(entry, values)];
  });
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

function readField({ id, field }: Entry, values: Values): unknown {
  const text = values[`field.${id}`];
  if (text === undefined || isText(field)) return text;
  if (field.type === "number" || field.type === "integer") return Number(text);
  try {
    return JSON.parse(text);
  } catch {
    throw new Error(`${field.title ?? id} is not valid JSON.`);
  }
}
