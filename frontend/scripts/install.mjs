// Installs the packages of package-lock.json, unless node_modules already has them. `npm run` calls this.
// The linter and the type checker are left out without --dev, because building the package needs neither.

import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

const INSTALLED_LOCK = "node_modules/.installed-lock.json";

const withDevTools = process.argv.includes("--dev");
const lock = readFileSync("package-lock.json", "utf8");
const isCurrent = existsSync(INSTALLED_LOCK) && readFileSync(INSTALLED_LOCK, "utf8") === lock;
const lacksDevTools = withDevTools && !existsSync("node_modules/typescript");

if (!isCurrent || lacksDevTools) {
  const devTools = withDevTools ? "--include=dev" : "--omit=dev";
  execFileSync(process.execPath, [process.env.npm_execpath, "ci", devTools], { stdio: "inherit" });
  writeFileSync(INSTALLED_LOCK, lock);
}
