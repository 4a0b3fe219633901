/** The card of a clicked element, which on a live page comes from the kernel. */

import { element } from "../page/dom";
import type { Pick } from "../protocol";
import type { ArrayCache, Column, Numbers, Table } from "./archive";

const MOST_VALUES = 4;

/** The card's HTML, with the element's values from whichever table has them. */
export async function cardHtml(pick: Pick, tables: Table[], arrays: ArrayCache): Promise<string> {
  const index = Array.isArray(pick.index) ? pick.index.join("-") : pick.index;
  const name = element("b", "", `${pick.element.charAt(0).toUpperCase()}${pick.element.slice(1)} ${index}`);
  const hasSeveralStructures = new Set(tables.map((table) => table.structure)).size > 1;
  const owner = element("span", "wb-muted wb-owner", hasSeveralStructures ? pick.structure : "");
  const close = element("button", "wb-close", "×");
  close.dataset.action = JSON.stringify(["select"]);
  close.title = "Clear the selection";
  const head = element("div", "wb-card-head", name, " ", owner, " ", close);

  const facts = element("div", "wb-facts");
  for (const table of tables) {
    if (table.structure !== pick.structure || table.element !== pick.element) continue;
    const row = ((await arrays.get(table.ids)) as Uint32Array).indexOf(Number(pick.index));
    if (row < 0) continue;
    for (const column of table.columns) {
      const text = rowText(column, await arrays.get(column.values), row);
      facts.append(element("span", "wb-muted", column.label), " ", element("span", "wb-fact", text), " ");
    }
  }
  return `${head.outerHTML} ${facts.outerHTML}`;
}

function rowText(column: Column, values: Numbers, row: number): string {
  const start = row * column.width;
  const shown = [...values.subarray(start, start + Math.min(column.width, MOST_VALUES))];
  const texts = shown.map((value) => valueText(value, column));
  return [...texts, ...(column.width > MOST_VALUES ? ["..."] : [])].join(", ");
}

/** As Python writes it, with the format "g" for a float. */
function valueText(value: number | bigint, { digits, isBoolean }: Column): string {
  if (isBoolean) return value ? "True" : "False";
  if (typeof value === "bigint") return String(value);
  if (Number.isNaN(value)) return "nan";
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
  // A float that holds a whole number is often a label or a count.
  if (Number.isSafeInteger(value)) return String(value);
  const [mantissa, power] = value.toExponential(digits - 1).split("e");
  const exponent = Number(power);
  if (exponent >= -4 && exponent < digits) return String(Number(value.toPrecision(digits)));
  return `${Number(mantissa)}e${exponent < 0 ? "-" : "+"}${String(Math.abs(exponent)).padStart(2, "0")}`;
}
