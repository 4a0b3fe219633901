/** HTML from the kernel, with the buttons in it. */

import { isPressKey, keepPressKeys } from "./dom";

/** The name of an action and its arguments, as in a button's `data-action`. */
export type ButtonAction = [string, ...unknown[]];

export interface Actions {
  send(action: ButtonAction): void;
  /** A button whose action is not supported is disabled. By default, all are supported. */
  supports?(action: ButtonAction): boolean;
}

/** After a tap, the click comes a little later than the release. */
const CLICK_DELAY_MS = 100;

/**
 * Shows escaped HTML in a node, and sends the action of any button that is pressed there.
 *
 * A browser drops a click if the button is replaced while it is down, so new HTML waits until a press is over.
 */
export class HtmlView {
  readonly node: HTMLElement;
  readonly #actions: Actions;
  #latest = "";
  #shown = "";
  /** Set during a press. It removes the listeners that wait for the release. */
  #press: AbortController | null = null;

  constructor(node: HTMLElement, actions: Actions) {
    this.node = node;
    this.#actions = actions;
    keepPressKeys(node);
    node.addEventListener("click", (event) => this.#click(event));
    node.addEventListener("pointerdown", (event) => {
      if (event.button === 0 && buttonAt(event.target)) this.#holdUntil("pointerup", "pointercancel");
    });
    node.addEventListener("keydown", (event) => {
      if (!isPressKey(event)) return;
      if (event.repeat) event.preventDefault();
      else if (event.key === " ") this.#holdUntil("keyup");
    });
  }

  show(html = ""): void {
    this.#latest = html;
    if (this.#press || html === this.#shown) return;
    const before = this.#buttons();
    const focused = before.find((button) => button === document.activeElement);
    this.node.innerHTML = html;
    this.#shown = html;

    const after = this.#buttons();
    for (const button of after) {
      if (this.#actions.supports?.(actionOf(button)) === false)
        Object.assign(button, { disabled: true, title: "" });
    }
    if (!focused) return;
    const same = after.find((button) => button.dataset.action === focused.dataset.action);
    const inItsPlace = after[before.indexOf(focused)];
    const heir = same ?? (inItsPlace?.className === focused.className ? inItsPlace : undefined);
    heir?.focus({ preventScroll: true });
  }

  #buttons(): HTMLButtonElement[] {
    return [...this.node.querySelectorAll<HTMLButtonElement>("button[data-action]")];
  }

  #click(event: MouseEvent): void {
    const button = buttonAt(event.target);
    if (!button) return;
    const action = actionOf(button);
    // The first click of a double-click may have put another, stronger repair under the pointer.
    const isRepeatedRepair = action[0] === "fix" && event.detail > 1;
    if (!isRepeatedRepair) this.#actions.send(action);
    this.#release();
  }

  #holdUntil(...releases: string[]): void {
    this.#press?.abort();
    const press = new AbortController();
    this.#press = press;
    const releaseSoon = () => setTimeout(() => this.#press === press && this.#release(), CLICK_DELAY_MS);
    for (const name of releases) addEventListener(name, releaseSoon, { capture: true, signal: press.signal });
    addEventListener("blur", releaseSoon, { signal: press.signal });
  }

  #release(): void {
    this.#press?.abort();
    this.#press = null;
    this.show(this.#latest);
  }
}

function buttonAt(target: EventTarget | null): HTMLButtonElement | null {
  return target instanceof Element ? target.closest<HTMLButtonElement>("button[data-action]") : null;
}

function actionOf(button: HTMLButtonElement): ButtonAction {
  return JSON.parse(button.dataset.action ?? "");
}
