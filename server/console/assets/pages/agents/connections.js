// Connections and models. Builders see them, and admins change them.

import { at, copyOf, get, me, put, remove } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { form } from "../../lib/form.js";
import { number } from "../../lib/format.js";
import { button, confirming, dialog, empty, notice, paged, table, tag } from "../../lib/ui.js";

const KINDS = { http: "HTTP API or agent", mcp: "MCP server", model: "Model provider" };
const reload = () => location.reload();

function editConnection(known) {
  const draft = { kind: "http", ...known, headers: known?.header_names.map((name) => ({ name })) };
  const { node } = form(draft, [
    { key: "name", label: "Name", required: true, half: true, fixed: !!known },
    { key: "kind", label: "Kind", options: Object.entries(KINDS), usual: "http", half: true },
    { key: "url", label: "URL", required: true, placeholder: "https://" },
    {
      key: "headers",
      label: "Headers",
      hint: "Values are stored encrypted and never shown, so enter them again at each change.",
      kind: "rows",
      noun: "header",
      fields: [
        { key: "name", label: "Header", required: true, half: true, placeholder: "Authorization" },
        { key: "value", label: "Value", kind: "secret", required: true, half: true },
      ],
    },
    {
      key: "audience",
      label: "Audience",
      hint: "If set, each call carries a short-lived token of its user.",
    },
  ]);
  dialog(known ? "Edit the connection" : "New connection", node, "Save", () => {
    const headers = Object.fromEntries(
      (draft.headers ?? []).map((each) => [each.name, each.value]),
    );
    const { name, kind, url, audience } = draft;
    return put(at`api/connections/${name}`, { kind, url, audience, headers }).then(reload);
  });
}

export async function connections() {
  const changes = (each) =>
    h(
      ".row",
      button("Edit", () => editConnection(each), "link"),
      confirming(
        "Delete",
        `Delete ${each.name}?`,
        "Agents that use it will fail.",
        () => remove(at`api/connections/${each.name}`).then(reload),
        "link",
      ),
    );
  const columns = {
    Name: (each) => h("strong", each.name),
    Kind: (each) => KINDS[each.kind],
    URL: (each) => h("code", each.url),
    Headers: (each) => each.header_names.join(", "),
    ...(me.admin && { Change: changes }),
  };
  const none = empty(
    "There are no connections yet",
    "An admin adds one for each API, MCP server or model provider.",
  );
  return [
    me.admin &&
      h(
        ".row",
        button("New connection", () => editConnection()),
      ),
    await paged("api/connections", {}, (items) => table("Connections", columns, items), none),
  ];
}

function editModel({ name, provider, default: _, ...facts }) {
  const draft = copyOf(facts);
  const price = (key, label) => ({ key, label, kind: "number", half: true });
  const { node } = form(draft, [
    {
      key: "price",
      label: "US dollars per million tokens",
      kind: "group",
      fields: [price("input", "Input"), price("output", "Output")],
    },
    { key: "context_tokens", label: "Context window in tokens", kind: "number", half: true },
    {
      key: "tool_calls",
      label: "Calls tools",
      options: [
        ["native", "Natively"],
        ["schema", "Through a JSON schema"],
      ],
      usual: "native",
      half: true,
    },
    { key: "tags", label: "Tags", kind: "list" },
  ]);
  dialog(name, node, "Save", () => put(at`api/models/${name}`, draft).then(reload));
}

export async function models() {
  const { items, unreachable } = await get("api/models");
  const columns = {
    Model: (each) => [h("strong", each.name), " ", each.default && tag("Default")],
    Context: (each) => number(each.context_tokens),
    "Price per million": ({ price }) => (price ? `$${price.input} in, $${price.output} out` : "–"),
    Tags: (each) => each.tags.join(", "),
    ...(me.admin && { Change: (each) => button("Edit", () => editModel(each), "link") }),
  };
  return [
    Object.entries(unreachable).map(([name, cause]) =>
      notice(`${name} did not list its models. ${cause}`, "warn"),
    ),
    table("Models", columns, items),
    h(
      "p.hint",
      "For more models, add a connection to a model provider. Costs are counted once a model has a price.",
    ),
  ];
}
