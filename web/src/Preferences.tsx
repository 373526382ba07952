import { post, Problem, storeProof } from "./api/client";
import type { Me } from "./api/types";
import { DevicePush } from "./notifications/DevicePush";
import { forgetPush } from "./notifications/push";
import { forgetImages } from "./sessions/draftImages";
import { Store, useStore } from "./store";
import { Action } from "./ui/Action";
import { Dialog } from "./ui/Dialog";
import { forgetDrafts } from "./ui/drafts";
import { Select } from "./ui/Form";
import { Section } from "./ui/Page";

const THEME = "drover.theme";
const theme = new Store("system");
theme.subscribe((value) => {
  document.documentElement.dataset.theme = value;
  localStorage.setItem(THEME, value);
});
theme.set(localStorage.getItem(THEME) ?? "system");

const SHORTCUTS = {
  "g i": "Go to the inbox",
  "g s": "Go to sessions",
  "g h": "Go to changes",
  "g c": "Go to schedules",
  "g w": "Go to workflows",
  "g u": "Go to usage",
  "g e": "Go to environments",
  "g ,": "Go to settings",
  c: "Start a session",
  "/": "Search, or write a message",
  "j k": "Go to the next or the previous item",
  a: "Allow once",
  d: "Deny with a reason",
  Esc: "Leave a field, to use these keys",
  o: "Open the item's session",
  "?": "Show these shortcuts",
};

async function signOut() {
  await post("/sign-out").catch((error: unknown) => {
    // A device that has just been revoked is signed out already. Its drafts must still be removed.
    if (!(error instanceof Problem && error.status === 401)) throw error;
  });
  forgetDrafts();
  await forgetImages();
  storeProof(null);
  await forgetPush();
}

export function Preferences({ me, onClose }: { me: Me; onClose: () => void }) {
  return (
    <Dialog title="This device" onClose={onClose}>
      <div class="spread">
        <p>
          {me.device?.name} <span class="badge">{me.role}</span>
        </p>
        <Action run={signOut}>Sign out</Action>
      </div>
      <Select
        label="Theme"
        options={["system", "light", "dark"]}
        value={useStore(theme)}
        onPick={(value) => theme.set(value)}
      />
      <DevicePush />
      <div class="wide-only">
        <Section title="Shortcuts">
          <dl class="facts shortcuts">
            {Object.entries(SHORTCUTS).map(([keys, does]) => (
              <div key={keys}>
                <dt>
                  {keys.split(" ").map((key) => (
                    <kbd key={key}>{key}</kbd>
                  ))}
                </dt>
                <dd>{does}</dd>
              </div>
            ))}
          </dl>
        </Section>
      </div>
    </Dialog>
  );
}
