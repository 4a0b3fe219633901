/** The script of an exported page. */

import { type Index, readJson } from "./export/archive";
import { ExportedViewer } from "./export/viewer";

async function open(root: HTMLElement): Promise<void> {
  try {
    new ExportedViewer(root, await readJson<Index>("index"));
  } catch (error) {
    console.error(error);
    root.append(`The file could not be opened: ${error}`);
  }
}

void open(document.querySelector(".wb-viewer") as HTMLElement);
