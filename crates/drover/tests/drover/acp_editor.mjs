// An editor made of ACP's own SDK. Arguments: node_modules, then the agent's command line.
// It makes the request on each line of stdin, and prints each reply, update and request for permission as a line.
import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { Readable, Writable } from "node:stream";

const [modules, program, ...words] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const sdk = `${modules}/@agentclientprotocol/sdk`;
const acp = await import(`${sdk}/dist/acp.js`);
const Ajv = require("ajv/dist/2020").default;
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(require(`${sdk}/schema/schema.json`), "acp");
const TYPES = { "session/update": "SessionNotification", "session/request_permission": "RequestPermissionRequest" };

const print = (value) => console.log(JSON.stringify(value));
const agent = spawn(program, words, { stdio: ["pipe", "pipe", "ignore"] });
const stream = acp.ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout));
// The SDK drops the fields that it cannot read, so each message is checked before it gets there.
const check = new TransformStream({
  transform(message, next) {
    const type = TYPES[message.method];
    if (type && !ajv.validate(`acp#/$defs/${type}`, message.params)) console.log("INVALID", JSON.stringify(message));
    next.enqueue(message);
  },
});
const client = {
  sessionUpdate: async (notification) => print(notification),
  requestPermission: async (request) => {
    print(request);
    return { outcome: { outcome: "selected", optionId: "allow" } };
  },
};
const connection = new acp.ClientSideConnection(() => client, { ...stream, readable: stream.readable.pipeThrough(check) });
const { agentCapabilities } = await connection.initialize({ protocolVersion: 1, clientCapabilities: {} });
if (!agentCapabilities.mcpCapabilities?.http) console.log("INVALID: it takes no MCP server over HTTP");
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  await connection[method](params).then(
    (result) => print({ id, result }),
    (error) => print({ id, error: String(error.message) }),
  );
}
agent.stdin.end();
