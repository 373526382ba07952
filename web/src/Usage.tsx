import { useState } from "preact/hooks";
import { useIsOwner } from "./access/role";
import { useQuery } from "./api/query";
import type { Schemas } from "./api/types";
import { count, dollars, plural, tokens } from "./format";
import { UnpricedModels } from "./spending/UnpricedModels";
import { Empty, List, Loaded, Page, Row, Section } from "./ui/Page";

type Report = Schemas["UsageReport"];

const DAY_MS = 86_400_000;
const BREAKDOWNS = { model: "By model", session: "By session", key: "By gateway key" };

/** The last days of UTC, as the server counts them, the oldest first. */
const lastDays = (length: number) =>
  Array.from({ length }, (_, index) => new Date(Date.now() - (length - 1 - index) * DAY_MS).toISOString().slice(0, 10));

export function Usage() {
  const [length, setLength] = useState(30);
  const days = lastDays(length);
  const since = `since=${days[0]}`;
  const report = useQuery<Report>(`/usage?by=day&${since}`, ["usage"]);
  const period = (
    <select
      class="fit"
      aria-label="Period"
      value={length}
      onChange={(event) => setLength(Number(event.currentTarget.value))}
    >
      {[7, 30, 90].map((option) => (
        <option key={option} value={option}>
          Last {option} days
        </option>
      ))}
    </select>
  );
  return (
    <Page title="Usage" actions={period}>
      <Loaded query={report}>
        {({ total, items, budgets }) => (
          <>
            {total.calls ? (
              <>
                <Totals total={total} />
                <Chart days={days} rows={items} />
              </>
            ) : (
              <Empty icon="usage" title="No model calls in this period" />
            )}
            <Budgets budgets={budgets} />
            {Boolean(total.calls) &&
              Object.entries(BREAKDOWNS).map(([by, title]) => (
                <Breakdown key={by} by={by} title={title} since={since} />
              ))}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Totals({ total }: { total: Schemas["Spend"] }) {
  const figures = {
    [total.unpriced_calls ? "Cost of priced calls" : "Cost"]: dollars(total.cost_usd),
    Tokens: count(tokens(total)),
    Calls: count(total.calls),
    "Input from cache": `${Math.round((100 * (total.cache_read_tokens ?? 0)) / (total.input_tokens || 1))}%`,
  };
  return (
    <dl class="figures">
      {Object.entries(figures).map(([name, value]) => (
        <div key={name} class="card">
          <dt class="muted small">{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

function Chart({ days, rows }: { days: string[]; rows: Report["items"] }) {
  const spends = days.map((day) => rows.find(({ group }) => group === day)?.spend ?? {});
  const most = Math.max(1, ...spends.map(tokens));
  return (
    <figure class="card stack">
      <figcaption class="spread">
        <span class="name">Tokens a day</span>
        <span class="muted small">peak {count(most)}</span>
      </figcaption>
      <div class="chart" role="img" aria-label={`Tokens on each day from ${days[0]}, at most ${count(most)}`}>
        {spends.map((spend, index) => (
          <i
            key={index}
            style={{ height: `${(100 * tokens(spend)) / most}%` }}
            title={`${days[index]}: ${count(tokens(spend))} tokens, ${dollars(spend.cost_usd)}`}
          />
        ))}
      </div>
      <div class="spread muted small">
        <span>{days[0]}</span>
        <span>today (UTC)</span>
      </div>
    </figure>
  );
}

function Budgets({ budgets }: { budgets: Report["budgets"] }) {
  const isOwner = useIsOwner();
  const edit = isOwner && (
    <a class="button" href="#/settings/spending">
      Edit budgets and prices
    </a>
  );
  return (
    <Section title="Budgets" actions={edit}>
      {isOwner && budgets.some(({ budget }) => budget.usd != null) && <UnpricedModels />}
      <List query={{ data: budgets }} empty="No daily or monthly budget is set.">
        {(status) => <Budget key={status.scope} {...status} />}
      </List>
    </Section>
  );
}

function Budget({ scope, budget, spend }: Schemas["BudgetStatus"]) {
  const share = Math.max(
    budget.usd ? (spend.cost_usd ?? 0) / budget.usd : 0,
    budget.tokens ? tokens(spend) / budget.tokens : 0,
  );
  const limits = [
    budget.usd != null && `${dollars(spend.cost_usd ?? 0)} of ${dollars(budget.usd)}`,
    budget.usd != null && spend.unpriced_calls && `${plural(spend.unpriced_calls, "call")} with no price not counted`,
    budget.tokens != null && `${count(tokens(spend))} of ${count(budget.tokens)} tokens`,
  ];
  return (
    <Row title={scope === "day" ? "Today" : "This month"} detail={limits.filter(Boolean).join(" · ")}>
      <progress class={share >= 0.9 ? "bad" : ""} value={share} aria-label={`Spent of the ${scope}'s budget`} />
    </Row>
  );
}

function Breakdown({ by, title, since }: { by: string; title: string; since: string }) {
  const { data, error } = useQuery<Report>(`/usage?by=${by}&${since}&limit=10`, ["usage"]);
  return (
    <Section title={title}>
      <List query={{ data: data?.items.filter(({ group }) => group), error }} empty="None in this period.">
        {({ group, name, spend }) => (
          <Row
            key={group}
            title={by === "session" && name ? <a href={`#/sessions/${group}`}>{name}</a> : (name ?? group)}
            detail={`${plural(spend.calls ?? 0, "call")} · ${count(tokens(spend))} tokens`}
          >
            {spend.cost_usd == null ? <span class="muted">no price</span> : dollars(spend.cost_usd)}
          </Row>
        )}
      </List>
    </Section>
  );
}
