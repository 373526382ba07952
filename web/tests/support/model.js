import { json } from "node:stream/consumers";
import { Listener } from "./listener.js";

export const call = (name, input) => ({ name, input });

/** Why OpenAI would refuse these messages, if it would. Each call needs one result, before any other message. */
function faultOf(messages) {
  if (!messages?.length) return "Invalid 'messages': empty array.";
  let unanswered = new Set();
  for (const { role, content, tool_calls, tool_call_id } of messages) {
    if (tool_calls?.length === 0) return "Invalid 'tool_calls': empty array.";
    if (content == null && !tool_calls) return "Invalid value for 'content': expected a string, got null.";
    if (role === "tool") {
      if (!unanswered.delete(tool_call_id))
        return "Messages with role 'tool' must be a response to a preceeding message with 'tool_calls'.";
    } else if (unanswered.size > 0) break;
    else unanswered = new Set(tool_calls?.map(({ id }) => id));
  }
  if (unanswered.size > 0) return `The following tool_call_ids did not have response messages: ${[...unanswered]}`;
}

/** A Chat Completions server that answers from a script, and refuses what OpenAI would. */
export class Model extends Listener {
  requests = [];
  /** The message of each refusal. */
  refusals = [];
  scripts = new Map();
  /** If it is set, the only API key that is accepted. */
  key;

  async start() {
    await super.start();
    this.url += "/v1";
  }

  /** The steps that follow a user's message. A step is some text, a call, or a list of those and of promises to wait for. */
  on(message, ...steps) {
    this.scripts.set(message, steps);
  }

  /** All that the model was last sent. */
  get heard() {
    return JSON.stringify(this.requests.at(-1)?.messages);
  }

  async answer(request, response) {
    if (this.key && request.headers.authorization !== `Bearer ${this.key}`) {
      response.writeHead(401, { "Content-Type": "application/json" });
      return response.end(
        JSON.stringify({ error: { message: "Incorrect API key provided", code: "invalid_api_key" } }),
      );
    }
    if (request.method === "GET") {
      response.setHeader("Content-Type", "application/json");
      return response.end(JSON.stringify({ data: [{ id: "scripted" }] }));
    }
    const body = await json(request);
    const fault = faultOf(body.messages);
    if (fault) {
      this.refusals.push(fault);
      response.writeHead(400, { "Content-Type": "application/json" });
      return response.end(JSON.stringify({ error: { message: fault, type: "invalid_request_error" } }));
    }
    const send = (delta, finish_reason, usage) =>
      response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }], usage })}\n\n`);
    response.setHeader("Content-Type", "text/event-stream");
    let calls = 0;
    for (const piece of [this.nextStep(body)].flat()) {
      if (piece instanceof Promise) await piece;
      else if (typeof piece === "string") send({ content: piece });
      else
        send({
          tool_calls: [
            {
              index: calls++,
              id: `call_${this.requests.length}_${calls}`,
              type: "function",
              function: { name: piece.name, arguments: JSON.stringify(piece.input) },
            },
          ],
        });
    }
    send({}, calls ? "tool_calls" : "stop", { prompt_tokens: 1200, completion_tokens: 80 });
    response.end("data: [DONE]\n\n");
  }

  nextStep(body) {
    // Only a request for a title comes without tools.
    if (!body.tools) return "A title";
    this.requests.push(body);
    const keyOf = ({ role, content }) =>
      role === "user" && [...this.scripts.keys()].find((key) => JSON.stringify(content).includes(key));
    const asked = body.messages.findLastIndex(keyOf);
    const step = body.messages.slice(asked).filter(({ role }) => role === "assistant").length;
    return (asked >= 0 && this.scripts.get(keyOf(body.messages[asked]))[step]) || "Done.";
  }
}
