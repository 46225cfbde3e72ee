// An agent that only answers, so that the benchmark measures everything else.
"use strict";
const { execFileSync } = require("node:child_process");
const { readFileSync } = require("node:fs");
const readline = require("node:readline");

/**
 * @typedef {object} Message
 * @property {number | string} [id]
 * @property {string} [method]
 * @property {{ prompt?: { text: string }[] }} [params]
 */

/** @param {object} message */
function send(message) {
  process.stdout.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");
}

/** @type {(() => void) | undefined} */
let onAnswer;

/** @param {number} count */
function stream(count) {
  const content = { type: "text", text: "some words " };
  const params = { sessionId: "s", update: { sessionUpdate: "agent_message_chunk", content } };
  const line = JSON.stringify({ jsonrpc: "2.0", method: "session/update", params }) + "\n";
  for (let sent = 0; sent < count; sent += 100) process.stdout.write(line.repeat(100));
}

/** @param {number} count */
async function ask(count) {
  const options = [{ optionId: "yes", name: "Yes", kind: "allow_once" }];
  for (let id = 0; id < count; id++) {
    const toolCall = { toolCallId: "t", kind: "execute", rawInput: { command: `cargo test case_${id}` } };
    send({ id, method: "session/request_permission", params: { sessionId: "s", toolCall, options } });
    await new Promise((resolve) => (onAnswer = () => resolve(undefined)));
  }
}

/** @param {Message} message */
async function handle({ id, method, params }) {
  if (method === undefined) return onAnswer?.();
  if (method === "initialize") return send({ id, result: { protocolVersion: 1 } });
  if (method === "session/new") return send({ id, result: { sessionId: "s" } });
  const [job, count] = (params?.prompt?.[0]?.text ?? "").split(" ");
  if (job === "stream") stream(Number(count));
  if (job === "read") for (let read = 0; read < Number(count); read++) readFileSync(__filename);
  if (job === "run") for (let run = 0; run < Number(count); run++) execFileSync("true");
  if (job === "ask") await ask(Number(count));
  send({ id, result: { stopReason: "end_turn" } });
}

readline.createInterface({ input: process.stdin }).on("line", (line) => void handle(JSON.parse(line)));
