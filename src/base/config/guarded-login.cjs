// Node loads this before an agent that holds its own login. Commands inherit NODE_OPTIONS, but not
// the variable that the guard sets, so it does nothing in them.
"use strict";

const folder = process.env.BOXGATE_LOGIN_FOLDER;
if (folder) {
  ignoreModulesInHome();
  moveGeminisLogin(folder);
}

/** Node looks for a missing module in `~/.node_modules`, where a command could put one. */
function ignoreModulesInHome() {
  const modules = /** @type {{ _initPaths(): void }} */ (
    /** @type {unknown} */ (require("node:module"))
  );
  const present = process.env;
  process.env = {};
  modules._initPaths();
  process.env = present;
}

/**
 * Gemini has no setting for where it keeps its login. This sends the calls that read and save that
 * file to the guarded folder.
 *
 * @param {string} folder
 */
function moveGeminisLogin(folder) {
  const files = require("node:fs").promises;
  const LOGIN = /\/\.gemini\/(\.?oauth_creds\.json[^/]*)$/;

  for (const name of /** @type {const} */ (["readFile", "writeFile", "chmod", "rename", "rm"])) {
    const moving = new Proxy(files[name], {
      apply(call, self, words) {
        /** @param {unknown} word */
        const moved = (word) => {
          const file = typeof word === "string" && LOGIN.exec(word)?.[1];
          // An instruction file can name this path too, so only the code for logins may read it.
          const mayMove = file && (name !== "readFile" || /at \w*Cred/.test(new Error().stack ?? ""));
          // No path that Node has normalised has this dot.
          return mayMove ? `${folder}/./${file}` : word;
        };
        const paths = name === "rename" ? 2 : 1;
        return Reflect.apply(call, self, [...words.slice(0, paths).map(moved), ...words.slice(paths)]);
      },
    });
    Object.assign(files, { [name]: moving });
  }
}
