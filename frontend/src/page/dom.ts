/** Small helpers for the document. */

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** A button with a `hint` as its tooltip. */
export function button(
  className: string,
  label: string,
  hint: string,
  onClick: () => void,
): HTMLButtonElement {
  const node = element("button", className, label);
  node.title = hint;
  node.addEventListener("click", onClick);
  return node;
}

/** Whether a key presses the button that has the focus. */
export function isPressKey(event: KeyboardEvent): boolean {
  const isPlain = !(event.shiftKey || event.ctrlKey || event.metaKey || event.altKey);
  return isPlain && (event.key === "Enter" || event.key === " ") && event.target instanceof HTMLButtonElement;
}

/** Stop a notebook from taking the keys that press a node's buttons for shortcuts of its own. */
export function keepPressKeys(node: HTMLElement): void {
  node.addEventListener("keydown", (event) => {
    if (isPressKey(event)) event.stopPropagation();
  });
}
