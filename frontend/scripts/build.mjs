// Bundles src/ into workbench/view/static/. Each bundle starts with the licenses of the libraries in it,
// so that they go wherever it goes: into the wheel, a notebook or an exported page.

import { existsSync, mkdirSync, readdirSync, readFileSync, utimesSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";

const OUTPUT = "../workbench/view/static";
const ENTRY_POINTS = ["loader.ts", "banner.ts", "widgets.ts", "plotly.ts", "standalone.ts", "style.css"];

/** The folders of the packages that some of these source files belong to. */
function packagesOf(paths) {
  const folders = paths.map((path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0]);
  return [...new Set(folders)].filter(Boolean).sort();
}

function licenseOf(folder) {
  const { name, version } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  const file = readdirSync(folder).find((entry) => /^licen[cs]e/i.test(entry));
  if (!file) throw new Error(`${name} is bundled, but has no license file.`);
  return `${name} ${version}\n\n${readFileSync(join(folder, file), "utf8").trim()}\n`;
}

/** An unchanged file is only touched, so that a build never spoils one that another build is packing. */
function write(name, text) {
  const path = join(OUTPUT, name);
  if (existsSync(path) && readFileSync(path, "utf8") === text) utimesSync(path, new Date(), new Date());
  else writeFileSync(path, text);
}

const { outputFiles, metafile } = await build({
  entryPoints: ENTRY_POINTS.map((name) => `src/${name}`),
  outdir: OUTPUT,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  legalComments: "eof",
  // The classic notebook has RequireJS, which would capture a library that finds it.
  define: { define: "undefined" },
  metafile: true,
  write: false,
  logLevel: "warning",
}).catch(() => process.exit(1)); // esbuild has printed the errors.

mkdirSync(OUTPUT, { recursive: true });
for (const { path, text } of outputFiles) {
  const name = basename(path);
  const licenses = packagesOf(Object.keys(metafile.outputs[`${OUTPUT}/${name}`].inputs)).map(licenseOf);
  write(name, licenses.map((license) => `/*! ${license}*/\n`).join("") + text);
}
const allLicenses = packagesOf(Object.keys(metafile.inputs)).map(licenseOf);
write("THIRD_PARTY_LICENSES.txt", allLicenses.join("\n\n"));
