import { usePolling } from "../api/query";
import { Channels } from "../notifications/Channels";
import { Spending } from "../spending/Spending";
import { Page, Tabs } from "../ui/Page";
import { Devices } from "./Devices";
import { Forges } from "./Forges";
import { Mcp } from "./Mcp";
import { Plugins } from "./Plugins";
import { Health } from "./Health";
import { Keys } from "./Keys";
import { Providers } from "./Providers";
import { Rules } from "./Rules";
import { Secrets } from "./Secrets";
import { Skills } from "./Skills";

const SCREENS = {
  providers: Providers,
  spending: Spending,
  secrets: Secrets,
  keys: Keys,
  mcp: Mcp,
  skills: Skills,
  plugins: Plugins,
  rules: Rules,
  forges: Forges,
  notifications: Channels,
  devices: Devices,
  health: Health,
};
const TABS = {
  providers: "Providers",
  spending: "Spending",
  secrets: "Secrets",
  keys: "Gateway",
  mcp: "MCP",
  skills: "Skills",
  plugins: "Plugins",
  rules: "Rules",
  forges: "Forges",
  notifications: "Notifications",
  devices: "Devices",
  health: "Health",
};

export function Settings({ section = "" }: { section?: string }) {
  const current = Object.hasOwn(SCREENS, section) ? (section as keyof typeof SCREENS) : "providers";
  // The command line, an editor or another browser may change any of this, with no event.
  usePolling("settings");
  const Screen = SCREENS[current];
  return (
    <Page title="Settings" tabs={<Tabs base="/settings" tabs={TABS} current={current} />}>
      <Screen />
    </Page>
  );
}
