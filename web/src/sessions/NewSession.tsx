import { useLayoutEffect, useRef } from "preact/hooks";
import { post } from "../api/client";
import type { Session } from "../api/types";
import { go } from "../router";
import { NoModelNotice } from "../settings/SetUp";
import { Form, TextArea, type Values } from "../ui/Form";
import { Page } from "../ui/Page";
import { readSession, SessionFields } from "./SessionFields";
import { sendUnsent, setText } from "./unsent";
import { readWorktree, WorktreeFields } from "./WorktreeFields";

async function start(values: Values) {
  const { id } = await post<Session>("/sessions", { ...readSession(values), ...readWorktree(values, values.text) });
  // The session exists now, so a refused task is no reason to stay and make another. It waits in the composer.
  setText(id, values.text ?? "");
  await sendUnsent(id);
  go(`/sessions/${id}`);
}

export function NewSession() {
  const card = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => card.current?.querySelector("textarea")?.focus(), []);
  return (
    <Page title="New session">
      <NoModelNotice />
      <div class="card" ref={card}>
        <Form submit="Start" draft="new-session" onSubmit={start}>
          <TextArea label="Task" name="text" placeholder="What should the agent do?" />
          <SessionFields />
          <WorktreeFields />
        </Form>
      </div>
    </Page>
  );
}
