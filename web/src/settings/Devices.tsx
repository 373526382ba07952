import { useState } from "preact/hooks";
import { post, remove, send } from "../api/client";
import { useList, useQuery } from "../api/query";
import type { Device, Me, Schemas } from "../api/types";
import { Action, Destroy, say } from "../ui/Action";
import { Code } from "../ui/Code";
import { DialogButton } from "../ui/Dialog";
import { useEdits } from "../ui/edits";
import { Field, Form, Select } from "../ui/Form";
import { List, Loaded, Row, Section, Time } from "../ui/Page";
import { Pairing, ROLES } from "./Pairing";

export function Devices() {
  const mine = useQuery<Me>("/me").data?.device?.id;
  return (
    <>
      <Section
        title="Devices"
        actions={<DialogButton label="Pair a device">{(close) => <Pairing onDone={close} />}</DialogButton>}
      >
        <List query={useList<Device>("/devices", ["settings", "pairing"])} empty="No device is paired.">
          {({ id, name, role, created_at, seen_at }) => (
            <Row
              key={id}
              title={id === mine ? `${name} (this one)` : name}
              detail={
                <>
                  Paired <Time at={created_at} />
                  {seen_at && (
                    <>
                      {" "}
                      · seen <Time at={seen_at} />
                    </>
                  )}
                </>
              }
            >
              <span class="badge">{role}</span>
              <DialogButton class="quiet" label="Edit" title={`Edit ${name}`}>
                {(close) => <EditDevice id={id} name={name} role={role} isMine={id === mine} onDone={close} />}
              </DialogButton>
              {id !== mine && (
                <DialogButton class="quiet" label="Rotate" title={`Rotate the token of ${name}`}>
                  {() => <Rotation id={id} />}
                </DialogButton>
              )}
              <Destroy
                verb="Revoke"
                what={name}
                effect={
                  id === mine
                    ? "You are signed out at once. To sign in again, run drover open on the server."
                    : "It is signed out at once, and must be paired again."
                }
                run={() => remove(`/devices/${id}`)}
              />
            </Row>
          )}
        </List>
      </Section>
      <Section title="Signing in">
        <Password />
      </Section>
    </>
  );
}

type EditProps = { id: string; name: string; role: string; isMine: boolean; onDone: () => void };

function EditDevice({ id, name, role, isMine, onDone }: EditProps) {
  const { bind, save } = useEdits({ name, role });
  return (
    <Form submit="Save" onSubmit={() => save((changes) => send("PATCH", `/devices/${id}`, changes)).then(onDone)}>
      <Field label="Name" required {...bind("name")} />
      {!isMine && <Select label="Role" options={ROLES} {...bind("role")} />}
    </Form>
  );
}

function Rotation({ id }: { id: string }) {
  const [token, setToken] = useState<string>();
  if (token)
    return (
      <>
        <p>This is the new token. It is shown only now.</p>
        <Code text={token} />
      </>
    );
  return (
    <Form
      submit="Rotate"
      isDangerous
      onSubmit={async () => setToken((await post<Schemas["IssuedDevice"]>(`/devices/${id}/rotate`)).token)}
    >
      <p>This replaces its token, and the old one stops working. A browser has to sign in again.</p>
    </Form>
  );
}

function Password() {
  return (
    <Loaded query={useQuery<{ password: boolean }>("/sign-in", ["settings"])}>
      {({ password }) => (
        <ul class="rows">
          <Row
            title={password ? "A password is set" : "No password is set"}
            detail="With a password, a browser can sign in as an owner without a pairing code."
          >
            <DialogButton class="quiet" label={password ? "Change password" : "Set password"}>
              {(close) => (
                <Form submit="Save" onSubmit={(values) => send("PUT", "/password", values).then(close)}>
                  <Field
                    label="New password"
                    name="password"
                    type="password"
                    autocomplete="new-password"
                    minLength={8}
                    hint="Eight characters or more."
                    required
                  />
                </Form>
              )}
            </DialogButton>
            {password && (
              <Destroy
                verb="Remove"
                what="the password"
                effect="Devices will need a pairing code or a link to sign in."
                run={() => remove("/password")}
              />
            )}
          </Row>
          <Row
            title="Wrong codes and passwords"
            detail="After five wrong tries, each further try has to wait. Links always work."
          >
            <Action
              class="quiet"
              run={() => remove("/sign-in/attempts").then(() => say("Signing in can be tried again now."))}
            >
              End the wait
            </Action>
          </Row>
        </ul>
      )}
    </Loaded>
  );
}
