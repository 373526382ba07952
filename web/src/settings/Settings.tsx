import { Channels } from "../notifications/Channels";
import { Page, Tabs } from "../ui/Page";
import { Devices } from "./Devices";
import { Mcp, Skills } from "./Extensions";
import { Plugins } from "./Plugins";
import { Health } from "./Health";
import { Keys } from "./Keys";
import { Providers } from "./Providers";
import { Rules } from "./Rules";
import { Secrets } from "./Secrets";

const SCREENS = {
  providers: Providers,
  secrets: Secrets,
  keys: Keys,
  mcp: Mcp,
  skills: Skills,
  plugins: Plugins,
  rules: Rules,
  notifications: Channels,
  devices: Devices,
  health: Health,
};
const TABS = {
  providers: "Providers",
  secrets: "Secrets",
  keys: "Gateway",
  mcp: "MCP",
  skills: "Skills",
  plugins: "Plugins",
  rules: "Rules",
  notifications: "Notifications",
  devices: "Devices",
  health: "Health",
};

export function Settings({ section = "" }: { section?: string }) {
  const current = Object.hasOwn(SCREENS, section) ? (section as keyof typeof SCREENS) : "providers";
  const Screen = SCREENS[current];
  return (
    <Page title="Settings" tabs={<Tabs base="/settings" tabs={TABS} current={current} />}>
      <Screen />
    </Page>
  );
}
