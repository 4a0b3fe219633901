// A piece of HTML with buttons in it.

export default {
  render({ model, el }) {
    const show = () => showHtml(el, model.get("value"));
    model.on("change:value", show);
    sendActions(el, model);
    show();
  },
};
