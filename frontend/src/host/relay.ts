/**
 * anywidget drops every message to a model whose script has not loaded within two seconds, as on a busy page.
 * So the kernel sends changes to a relay, a stock model, where they collect until this script takes them.
 */

import { type ModelProxy, referencedModel } from "./models";

const RELAY_OWN_TRAITS = /^_(model|view)_/;

/** Moves each change from the relay to the model, from now on. */
export async function followRelay(proxy: ModelProxy): Promise<void> {
  const [model, relay] = await Promise.all([
    referencedModel(proxy, "_own_id"),
    referencedModel(proxy, "_relay"),
  ]);

  const move = () => {
    const changes = Object.entries(relay.attributes).filter(([name]) => !RELAY_OWN_TRAITS.test(name));
    // An empty relay notices a value that is sent again, and adds nothing to a notebook's saved widget state.
    for (const [name] of changes) relay.unset(name, { silent: true });
    model.set_state(Object.fromEntries(changes));
  };
  relay.on("change", move);
  move();
}

/** anywidget's views ignore classes that come after they were made, as those from the relay can. */
export function followClasses(model: ModelProxy, el: HTMLElement): void {
  let applied: string[] = [];
  const apply = () => {
    el.classList.remove(...applied);
    applied = model.get("_dom_classes") as string[];
    el.classList.add(...applied);
  };
  model.on("change:_dom_classes", apply);
  apply();
}
