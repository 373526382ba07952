import { useState } from "preact/hooks";
import { encode } from "uqr";
import { get, post } from "../api/client";
import { usePolling, useQuery } from "../api/query";
import type { Device, Page, Schemas } from "../api/types";
import { Form, Select, type Values } from "../ui/Form";
import { Notice } from "../ui/Page";

const LOOPBACK = /^https?:\/\/(127\.|localhost\b|\[::1\])/;
const POLL_MS = 1000;

export const ROLES = {
  approver: "Approver: also answers the inbox",
  viewer: "Viewer: only watches",
  owner: "Owner: does everything",
};

/** A code, and the devices that were paired before it was made. */
type Offer = { code: Schemas["PairingCode"]; known: Device[] };
type Outcome = { isUnused: boolean; paired?: Device };

const listDevices = async () => (await get<Page<Device>>("/devices")).items;

export function Pairing({ onDone }: { onDone: () => void }) {
  const [offer, setOffer] = useState<Offer>();
  async function makeCode({ role }: Values) {
    const known = await listDevices();
    setOffer({ known, code: await post("/pairing-codes", { role }) });
  }
  if (offer) return <Waiting key={offer.code.id} offer={offer} onRenew={makeCode} onDone={onDone} />;
  return (
    <Form submit="Show a code" onSubmit={makeCode}>
      <Select label="Role" name="role" options={ROLES} />
    </Form>
  );
}

async function outcomeOf({ code, known }: Offer, path: string): Promise<Outcome> {
  const unused = await get<Page<Schemas["UnusedPairingCode"]>>(path);
  if (unused.items.some(({ id }) => id === code.id)) return { isUnused: true };
  const isNew = ({ id, role }: Device) => role === code.role && known.every((device) => device.id !== id);
  return { isUnused: false, paired: (await listDevices()).filter(isNew).at(-1) };
}

type WaitingProps = { offer: Offer; onRenew: (values: Values) => Promise<unknown>; onDone: () => void };

/** Shows a code for as long as it works, and then what became of it. */
function Waiting({ offer, onRenew, onDone }: WaitingProps) {
  const outcome = useQuery<Outcome>("/pairing-codes", ["pairing"], (path) => outcomeOf(offer, path)).data;
  const isUnused = outcome?.isUnused ?? true;
  usePolling("pairing", { isOn: isUnused, everyMs: POLL_MS });
  if (!isUnused && !outcome?.paired)
    return (
      <Form submit="Show a new code" onSubmit={() => onRenew({ role: offer.code.role })}>
        <Notice tone="warn">This code has expired or was cancelled. No device used it.</Notice>
      </Form>
    );
  return (
    <div class="stack pairing">
      {outcome?.paired ? (
        <Notice tone="good">
          {outcome.paired.name} is now paired, as {outcome.paired.role}.
        </Notice>
      ) : (
        <ShownCode {...offer.code} />
      )}
      <button onClick={onDone}>Done</button>
    </div>
  );
}

function ShownCode({ code, link, expires_at }: Schemas["PairingCode"]) {
  const { size, data } = encode(link, { border: 4 });
  const squares = data.flatMap((row, y) => row.map((isDark, x) => (isDark ? `M${x} ${y}h1v1h-1z` : ""))).join("");
  return (
    <>
      <svg viewBox={`0 0 ${size} ${size}`} role="img" aria-label="QR code of the pairing link">
        <path d={squares} />
      </svg>
      <output class="digits" aria-label="Pairing code">
        {code}
      </output>
      <p class="muted">
        Scan it, or type the digits at {link.split("/#")[0]}. It works once, until{" "}
        {new Date(expires_at).toLocaleTimeString()}.
      </p>
      {LOOPBACK.test(link) && (
        <Notice tone="warn">
          Only this machine can reach that address. For a phone, set <code>server.public_url</code> in config.toml.
        </Notice>
      )}
    </>
  );
}
