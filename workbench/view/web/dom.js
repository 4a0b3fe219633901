// Small helpers for the page. canvas.py joins these files into one module, so they import nothing.

function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

const nextFrame = () => new Promise(requestAnimationFrame);

/** Show HTML that markup.py has escaped. A button that had the keyboard's focus keeps it. */
function showHtml(node, html = "") {
  if (node.shown === html) return;
  const focused = node.contains(document.activeElement) && document.activeElement.dataset.action;
  node.innerHTML = node.shown = html;
  const buttons = focused ? [...node.querySelectorAll("[data-action]")] : [];
  buttons.find((button) => button.dataset.action === focused)?.focus({ preventScroll: true });
}

/** Send the kernel the action of any button that is pressed inside a node. */
function sendActions(node, model) {
  node.addEventListener("click", ({ target }) => {
    const action = target.closest("[data-action]")?.dataset.action;
    if (action) model.send(JSON.parse(action));
  });
}
