// Stands in for the kernel in an exported page: the widget's state is read from the page itself.

const saved = JSON.parse(document.getElementById("wb-state").textContent);
const blobs = saved.blobs.map((text) => new DataView(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer));

function revive(value) {
  if (Array.isArray(value)) return value.map(revive);
  if (value === null || typeof value !== "object") return value;
  if ("blob" in value) return blobs[value.blob];
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, revive(item)]));
}

function localModel(state, frames = []) {
  const events = new EventTarget();
  const model = {
    get: (name) => state[name],
    set(name, value) {
      if (state[name] === value) return;
      const changes = { [name]: value, ...(name === "position" && frames[value]) };
      Object.assign(state, changes);
      for (const key of Object.keys(changes)) events.dispatchEvent(new Event(`change:${key}`));
    },
    on: (event, callback) => events.addEventListener(event, callback),
    save_changes() {},
    send() {},
    widget_manager: { get_model: () => localModel(revive(saved.script)) },
  };
  return model;
}

const model = localModel({ ...revive(saved.state), script: "" }, revive(saved.frames));
model.on("change:header", () => showHtml(document.querySelector(".wb-heading"), model.get("header")));
render({ model, el: document.querySelector(".wb-canvas") });
