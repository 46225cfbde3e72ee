// Checks one side of an ACP conversation against the SDK's JSON Schema, method by method.
// Usage: validate.cjs FILE, where FILE holds { side, written, read }. Prints one line per fault.
const fs = require("fs");
const Ajv = require("ajv/dist/2020");

const { side, written, read } = JSON.parse(fs.readFileSync(process.argv[2], "utf8"));
// The unstable schema has all of the stable one, and what boxgate passes on beyond it.
const file = `${process.env.NODE_PATH}/@agentclientprotocol/sdk/schema/v1/schema.unstable.json`;
const schema = JSON.parse(fs.readFileSync(file, "utf8"));
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(schema, "acp");

// `handler` is the side that serves the method.
function definition(method, handler, suffix) {
  const fits = ([name, type]) =>
    type["x-method"] === method && [handler, "protocol"].includes(type["x-side"]) && name.endsWith(suffix);
  return Object.entries(schema.$defs).find(fits)?.[0];
}

function partOf(message) {
  const other = side === "agent" ? "client" : "agent";
  if ("method" in message) {
    const suffix = "id" in message ? "Request" : "Notification";
    return [message.method, definition(message.method, other, suffix), message.params];
  }
  if ("error" in message) return ["error", "Error", message.error];
  const method = read.find((request) => "method" in request && request.id === message.id)?.method;
  return [method, definition(method, side, "Response"), message.result];
}

function fault(message) {
  if (message.jsonrpc !== "2.0") return "not JSON-RPC 2.0";
  const [method, name, part] = partOf(message);
  // ACP leaves methods that start with an underscore to the two ends.
  if (method?.startsWith("_")) return undefined;
  if (!name) return `the schema has no such message for ${method}`;
  return ajv.validate(`acp#/$defs/${name}`, part) ? undefined : `not a ${name}: ${ajv.errorsText().slice(0, 300)}`;
}

for (const message of written) {
  const why = fault(message);
  if (why) console.log(`${why} in ${JSON.stringify(message).slice(0, 1000)}`);
}
