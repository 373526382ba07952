import { useState } from "preact/hooks";
import { post, storeProof } from "../api/client";
import { useQuery } from "../api/query";
import { Field, Form } from "../ui/Form";
import { Notice } from "../ui/Page";

/** A name by which the owner can tell this browser in the list of devices. */
function deviceName() {
  const find = (names: string[]) => names.find((name) => navigator.userAgent.includes(name));
  const system = find(["iPhone", "iPad", "Android", "Windows", "Mac", "Linux"]);
  return `${find(["Firefox", "Chrome", "Safari"]) ?? "Browser"}${system ? ` on ${system}` : ""}`;
}

export async function signIn(credential: { code?: string; password?: string; name?: string }) {
  const reply = await post<{ proof: string }>("/sign-in", { name: deviceName(), ...credential });
  storeProof(reply.proof);
}

export function SignIn({ linkError }: { linkError?: string }) {
  const hasPassword = useQuery<{ password: boolean }>("/sign-in").data?.password;
  const [byPassword, setByPassword] = useState(false);
  return (
    <main class="centred">
      <div class="welcome">
        <img src="/icon.svg" alt="" width={44} height={44} />
        <h1>Sign in to Drover</h1>
        <p class="muted">
          Run <code>drover open</code> on the server's machine, or <code>drover pair</code> for a code.
        </p>
        {linkError && <Notice tone="bad">That link did not work: {linkError}</Notice>}
        <Form
          submit="Sign in"
          onSubmit={({ code, password, name }) => signIn({ code: code?.replace(/\D/g, ""), password, name })}
        >
          {byPassword ? (
            <Field
              key="password"
              label="Password"
              name="password"
              type="password"
              autocomplete="current-password"
              required
            />
          ) : (
            <Field
              key="code"
              label="Pairing code"
              name="code"
              class="digits"
              inputMode="numeric"
              autocomplete="one-time-code"
              placeholder="······"
              required
              autofocus
            />
          )}
          <Field label="Name of this device" name="name" defaultValue={deviceName()} required />
        </Form>
        {hasPassword && (
          <button class="quiet" onClick={() => setByPassword(!byPassword)}>
            {byPassword ? "Use a pairing code" : "Use the password"}
          </button>
        )}
      </div>
    </main>
  );
}
