// What the chat, the builder's preview and workspaces share: a scrolling log and a message box.

import { h } from "./dom.js";
import { toast } from "./ui.js";

/** It stays at its end as it grows, unless the reader has scrolled up. */
export function log(label) {
  const entries = h(".entries");
  let follows = true;
  const onscroll = () => (follows = node.scrollHeight - node.scrollTop - node.clientHeight < 60);
  const node = h(".log", { role: "log", "aria-label": label, tabindex: 0, onscroll }, entries);
  new ResizeObserver(() => {
    if (follows) node.scrollTop = node.scrollHeight;
  }).observe(entries);
  return { node, entries, toEnd: () => (follows = true) };
}

/** Enter sends, and Shift+Enter starts a line. The text stays if `send` fails. */
export function composer(placeholder, send, { before, after } = {}) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.defaultPrevented)
      return;
    event.preventDefault();
    node.requestSubmit();
  };
  const box = h("textarea", { "aria-label": "Message", placeholder, rows: 2 });
  const onsubmit = async (event) => {
    event.preventDefault();
    const text = box.value;
    if (!text.trim()) return;
    box.value = "";
    try {
      await send(text.trim());
    } catch (problem) {
      box.value = text + box.value;
      toast(problem.message, "bad");
    }
  };
  const tools = h(".row.apart", h(".row", before), h(".row", after, h("button.primary", "Send")));
  const node = h("form.composer", { onsubmit }, h("div", { onkeydown }, box), tools);
  return { node, box };
}
