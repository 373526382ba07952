import { useState } from "preact/hooks";
import { asText } from "../format";
import { Code, plainOutput, reveal } from "../ui/Code";
import { File } from "../ui/Diff";
import { Icon } from "../ui/Icon";
import { Markdown } from "../ui/Markdown";
import { Status } from "../ui/Page";
import { Attachments } from "./Attachments";
import { changedFiles } from "./changedFiles";
import type { Call } from "./transcript";

const LIVE_LINES = 10;
const PLAN_TOOLS = ["plan", "ExitPlanMode"];
/** The argument that says most about a call, in order of preference. */
const SUBJECTS = ["command", "pattern", "path", "file_path", "url", "question", "task", "name"];

function argument({ input }: Call, name: string) {
  const value = (input as Record<string, unknown> | null)?.[name];
  return typeof value === "string" ? value : undefined;
}

function subject(call: Call) {
  if (call.name !== "apply_patch") return SUBJECTS.map((name) => argument(call, name)).find(Boolean);
  return changedFiles(call.name, call.input)
    .map((file) => file.path)
    .join(", ");
}

export function ToolCall({ call, session }: { call: Call; session: string }) {
  const [isOpen, setOpen] = useState(false);
  const output = plainOutput(call.output);
  return (
    <div class="call">
      <details onToggle={(event) => setOpen(event.currentTarget.open)}>
        <summary>
          <span class="name">{call.purpose ?? call.name}</span>
          <code class="clip grow">{reveal(subject(call) ?? "")}</code>
          {call.state === "ok" ? (
            <span class="plus" role="img" aria-label="done">
              <Icon name="check" />
            </span>
          ) : (
            <Status status={call.state} />
          )}
        </summary>
        {isOpen && (
          <div class="stack">
            <Input call={call} />
            {output && <Code text={output} />}
          </div>
        )}
      </details>
      {!isOpen && call.state === "running" && output && (
        <Code text={output.split("\n").slice(-LIVE_LINES).join("\n")} />
      )}
      <Attachments session={session} items={call.attachments} />
    </div>
  );
}

function Input({ call }: { call: Call }) {
  const [command, path, content, plan] = ["command", "path", "content", "plan"].map((name) => argument(call, name));
  if (plan && PLAN_TOOLS.includes(call.name)) return <Markdown text={plan} />;
  if (command) return <Code text={command} language="bash" />;
  if (path && content) return <Code text={content} language={path.split(".").pop()} />;
  const files = changedFiles(call.name, call.input);
  if (files.length === 0) return <Code text={asText(call.input)} language="json" />;
  return (
    <>
      {files.map((file, index) => (
        <File key={index} file={file} startsOpen />
      ))}
    </>
  );
}
