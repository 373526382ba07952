import { useLayoutEffect, useRef } from "preact/hooks";
import { post } from "../api/client";
import type { Session } from "../api/types";
import { go } from "../router";
import { attempt } from "../ui/Action";
import { Form, TextArea, type Values } from "../ui/Form";
import { Page } from "../ui/Page";
import { readSession, SessionFields } from "./SessionFields";
import { readWorktree, WorktreeFields } from "./WorktreeFields";

async function start(values: Values) {
  const { id } = await post<Session>("/sessions", { ...readSession(values), ...readWorktree(values, values.text) });
  // The session exists now, so a refused message is no reason to stay and make another.
  if (values.text) await attempt(() => post(`/sessions/${id}/messages`, { text: values.text }));
  go(`/sessions/${id}`);
}

export function NewSession() {
  const card = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => card.current?.querySelector("textarea")?.focus(), []);
  return (
    <Page title="New session">
      <div class="card" ref={card}>
        <Form submit="Start" onSubmit={start}>
          <TextArea label="Task" name="text" placeholder="What should the agent do?" />
          <SessionFields />
          <WorktreeFields />
        </Form>
      </div>
    </Page>
  );
}
