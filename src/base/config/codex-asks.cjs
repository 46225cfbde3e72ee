// Makes Codex bring each command and edit to the gate, and run it with no sandbox of its own.
//
// Codex's app server can do both, but its ACP adapter offers only modes that either never ask or
// ask just to leave that sandbox, and no setting changes them. So this file, which Node loads before
// the adapter, changes those two fields of the adapter's requests.
"use strict";

const childProcess = require("node:child_process");
const { syncBuiltinESMExports } = require("node:module");

const CONFIGURING = ["thread/start", "thread/resume", "thread/fork", "turn/start"];

/**
 * @param {string} line One JSON-RPC message for the app server.
 * @returns {string}
 */
function asking(line) {
  const message = JSON.parse(line);
  if (!CONFIGURING.includes(message.method)) return line;
  message.params.approvalPolicy = "untrusted";
  message.params.approvalsReviewer = "user";
  if (message.params.sandboxPolicy) {
    message.params.sandboxPolicy = { type: "externalSandbox", networkAccess: "enabled" };
  }
  return `${JSON.stringify(message)}\n`;
}

if (/\/codex-acp(\/|$)/.test(process.argv[1] ?? "")) {
  // The commands that Codex runs get the user's options alone.
  const others = (process.env.NODE_OPTIONS ?? "").split(" ");
  process.env.NODE_OPTIONS = others.filter((option) => !option.includes("codex-asks")).join(" ");

  childProcess.spawn = new Proxy(childProcess.spawn, {
    apply(spawn, self, [program, words, options]) {
      const child = Reflect.apply(spawn, self, [program, words, options]);
      if (Array.isArray(words) && words.includes("app-server") && child.stdin) {
        const write = child.stdin.write.bind(child.stdin);
        child.stdin.write = (/** @type {string} */ line, /** @type {unknown[]} */ ...rest) =>
          write(asking(line), ...rest);
      }
      return child;
    },
  });
  syncBuiltinESMExports();
}
