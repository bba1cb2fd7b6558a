// Completes @names in a message box.

import { fill, h, newId } from "../../lib/dom.js";

/** `choices` gives the [name, note] of all who can be mentioned. */
export function completeMentions(box, choices) {
  const list = h("ul.mentions", {
    id: newId(),
    role: "listbox",
    "aria-label": "Mention",
    hidden: true,
  });
  let [matches, chosen] = [[], 0];
  const typed = () => box.value.slice(0, box.selectionStart).match(/(?<![\w@/])@([\w-]*)$/)?.[1];
  const accept = (name) => {
    const end = box.selectionStart;
    box.setRangeText(`${name} `, end - typed().length, end, "end");
    show([]);
  };
  const option = ([name, note], index) => {
    const onmousedown = (event) => {
      event.preventDefault();
      accept(name);
    };
    const about = {
      id: `${list.id}-${index}`,
      role: "option",
      "aria-selected": String(index === chosen),
    };
    return h("li", { ...about, onmousedown }, h("strong", `@${name}`), " ", h("span.muted", note));
  };
  const show = (found, index = 0) => {
    [matches, chosen] = [found, index];
    fill(list, matches.map(option)).hidden = !matches.length;
    if (matches.length) box.setAttribute("aria-activedescendant", `${list.id}-${chosen}`);
    else box.removeAttribute("aria-activedescendant");
  };
  const suggest = () => {
    const start = typed()?.toLowerCase();
    show(
      start == null
        ? []
        : choices()
            .filter(([name]) => name.toLowerCase().startsWith(start))
            .slice(0, 8),
    );
  };
  box.addEventListener("input", suggest);
  box.addEventListener("click", suggest);
  box.addEventListener("keyup", ({ key }) => /Left|Right|Home|End/.test(key) && suggest());
  box.addEventListener("blur", () => show([]));
  box.addEventListener("keydown", (event) => {
    const move = { ArrowDown: 1, ArrowUp: matches.length - 1 }[event.key];
    if (!matches.length || event.isComposing) return;
    if (move !== undefined) show(matches, (chosen + move) % matches.length);
    else if (event.key === "Enter" || event.key === "Tab") accept(matches[chosen][0]);
    else if (event.key === "Escape") show([]);
    else return;
    event.preventDefault();
  });
  box.setAttribute("aria-autocomplete", "list");
  box.setAttribute("aria-controls", list.id);
  box.after(list);
}
