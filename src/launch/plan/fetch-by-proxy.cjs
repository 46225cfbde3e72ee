// Before 22.21, Node's fetch ignores the proxy, and a box has no other way out. From then until
// Node 24, it uses the proxy and warns of that at each start.
"use strict";

/**
 * @param {{ hostname: string, port: string, protocol: string }} target
 * @param {(error: Error | null, socket: import("node:stream").Duplex | null) => void} done
 */
function connect({ hostname, port, protocol }, done) {
  const isSecure = protocol === "https:";
  const path = `${hostname.includes(":") ? `[${hostname}]` : hostname}:${port || (isSecure ? 443 : 80)}`;
  const request = require("node:http").request(process.env.HTTPS_PROXY ?? "", { method: "CONNECT", path });
  request.on("error", (error) => done(error, null));
  request.on("connect", ({ statusCode, statusMessage }, socket) => {
    if (statusCode !== 200) {
      socket.destroy();
      return done(new Error(`${statusCode} from proxy: ${statusMessage}`), null);
    }
    if (!isSecure) return done(null, socket);
    const servername = require("node:net").isIP(hostname) ? undefined : hostname;
    const secure = require("node:tls").connect({ socket, host: hostname, servername });
    const fail = (/** @type {Error} */ error) => done(error, null);
    secure.once("error", fail).once("secureConnect", () => done(null, secure.off("error", fail)));
  });
  request.end();
}

/**
 * npm's `node-options` and `cross-env` replace NODE_OPTIONS for the programs that they start, and
 * Claude's adapter removes it. This puts the preload back for each child that has the proxy. The
 * channel costs a start less than loading `child_process` would.
 */
function preloadInChildren() {
  const prefix = "NODE_OPTIONS=";
  const withPreload = (/** @type {string[]} */ pairs) => {
    const options = pairs.find((pair) => pair.startsWith(prefix)) ?? prefix;
    if (options.includes(__filename) || !pairs.some((pair) => pair.startsWith("HTTPS_PROXY="))) return pairs;
    const preloading = `${prefix}--require ${JSON.stringify(__filename)} ${options.slice(prefix.length)}`;
    return [...pairs.filter((pair) => pair !== options), preloading];
  };
  require("node:diagnostics_channel").subscribe("child_process", (message) => {
    const child = Reflect.get(Object(message), "process");
    const spawn = child.spawn;
    child.spawn = (/** @type {{ envPairs?: string[] }} */ options) =>
      spawn.call(child, { ...options, envPairs: options.envPairs && withPreload(options.envPairs) });
  });
}

/** Node has queued the warning before any preload runs, so it can only be dropped on arrival. */
function dropProxyWarning() {
  const emit = process.emit;
  Reflect.set(process, "emit", (/** @type {unknown[]} */ ...event) => {
    const isOfProxy = event[0] === "warning" && Reflect.get(Object(event[1]), "code") === "UNDICI-EHPA";
    return isOfProxy || Reflect.apply(emit, process, event);
  });
  // The thread of the module hooks, which tsx and tap register, warns before its preloads run.
  // It gets a copy of the environment, and does not warn if that has no proxy.
  const Module = require("node:module");
  const register = Module.register;
  Reflect.set(Module, "register", (/** @type {unknown[]} */ ...options) => {
    const proxies = Object.entries(process.env).filter(([name]) => /^https?_proxy$/i.test(name));
    for (const [name] of proxies) delete process.env[name];
    try {
      return Reflect.apply(register, Module, options);
    } finally {
      Object.assign(process.env, Object.fromEntries(proxies));
    }
  });
}

const [major = 0, minor = 0] = process.versions.node.split(".").map(Number);
const direct = globalThis.fetch;
const isNeeded = direct !== undefined && major < 24;
if (isNeeded) preloadInChildren();
if (major === 22 && minor >= 21) {
  dropProxyWarning();
} else if (isNeeded) {
  /** @type {RequestInit["dispatcher"]} */
  let dispatcher;
  globalThis.fetch = async function fetch(input, init) {
    // This also loads undici, whose Agent class Node shows in no other way.
    const { hostname, protocol } = new URL(input instanceof Request ? input.url : String(input));
    const isOwn = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"].includes(hostname);
    if (isOwn || !protocol.startsWith("http") || !process.env.HTTPS_PROXY) return direct(input, init);
    dispatcher ??= new (Reflect.get(globalThis, Symbol.for("undici.globalDispatcher.1")).constructor)({ connect });
    return direct(input, { dispatcher, ...init });
  };
}
