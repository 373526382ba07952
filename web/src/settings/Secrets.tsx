import { post, remove, send } from "../api/client";
import { useList } from "../api/query";
import type { Schemas } from "../api/types";
import { Destroy } from "../ui/Action";
import { DialogButton } from "../ui/Dialog";
import { Field, Form, type Values } from "../ui/Form";
import { List, Row, Section, Time } from "../ui/Page";

const pathOf = (name: string) => `/secrets/${encodeURIComponent(name)}`;

export function Secrets() {
  return (
    <Section
      title="Secrets"
      actions={<DialogButton label="Add secret">{(close) => <SecretForm onDone={close} />}</DialogButton>}
    >
      <List query={useList<Schemas["Secret"]>("/secrets", ["settings"])} empty="No secrets are stored.">
        {({ name, updated_at, used_by, error }) => (
          <Row
            key={name}
            title={name}
            error={error}
            detail={
              <>
                Set <Time at={updated_at} />
                {used_by.length > 0 && ` · used by ${used_by.join(", ")}`}
              </>
            }
          >
            <DialogButton class="quiet" label="Replace" title={`Replace ${name}`}>
              {(close) => <SecretForm name={name} onDone={close} />}
            </DialogButton>
            <Destroy
              verb="Delete"
              what={name}
              effect={
                used_by.length > 0 ? `This will stop working: ${used_by.join(", ")}.` : "Its value cannot be recovered."
              }
              run={() => remove(pathOf(name))}
            />
          </Row>
        )}
      </List>
    </Section>
  );
}

function SecretForm({ name, onDone }: { name?: string; onDone: () => void }) {
  const save = (values: Values) => (name ? send("PUT", pathOf(name), values) : post("/secrets", values));
  return (
    <Form submit="Save" onSubmit={(values) => save(values).then(onDone)}>
      {!name && <Field label="Name" name="name" required />}
      <Field label="Value" name="value" type="password" hint="It can be replaced, but never read back." required />
    </Form>
  );
}
