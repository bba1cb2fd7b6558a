// A run's trace: each prompt and reply, each choice, call and decision, in full.

import { at, get } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { clip, count, dollars, duration, moment, pretty, sentence } from "../../lib/format.js";
import * as ui from "../../lib/ui.js";
import { modelFailure } from "./timeline.js";

// Of a long prompt, the system message and this many of the last are shown at first.
const LATEST_MESSAGES = 4;
const VOTES = { approve: "approved", reject: "rejected", edit: "edited", respond: "answered" };

const isEmpty = (value) =>
  value == null || (typeof value === "object" && !Object.keys(value).length);
const text = (value) =>
  h("pre", { tabindex: 0 }, typeof value === "string" ? value : pretty(value));
const part = (title, value) => !isEmpty(value) && h(".part", h("h3", title), text(value));

function message({ role, name, content, tool_calls = [] }, title) {
  const blocks = typeof content === "string" ? [content] : content;
  const call = ({ name, args, error }) => [
    h("p", "Calls ", h("code", name), error && ` with invalid arguments: ${error}`),
    text(args),
  ];
  return h(
    ".part",
    h("h3", title ?? (role === "tool" ? `Result of ${name ?? "a tool"}` : sentence(role))),
    blocks.filter(Boolean).map((block) => text(block.type === "text" ? block.text : block)),
    tool_calls.map(call),
  );
}

function prompt(messages) {
  const shown = messages.map((each) => message(each));
  const first = messages[0]?.role === "system" ? 1 : 0;
  const earlier = shown.slice(first, -LATEST_MESSAGES);
  if (earlier.length < 2) return shown;
  const folded = ui.folded(count(earlier.length, "earlier message"), earlier);
  return [shown.slice(0, first), folded, shown.slice(-LATEST_MESSAGES)];
}

function reply({ reply, is_draft, input_tokens, http_status }) {
  if (reply) return [part("Reasoning", reply.reasoning), message(reply.message, "Reply")];
  if (is_draft && input_tokens != null)
    return ui.notice("The reply is a draft, which only its reviewers can read.");
  return ui.notice(modelFailure(http_status), "bad");
}

function modelCall(entry) {
  const { messages, tools, output, settings } = entry.request;
  const tokens = `${entry.input_tokens} in, ${entry.output_tokens} out`;
  return [
    ui.facts([
      ["Node", entry.node && h("code", entry.node)],
      ["Settings", !isEmpty(settings) && h("code", JSON.stringify(settings))],
      ["Tokens", entry.input_tokens != null && tokens],
      ["Cost", entry.usd != null && dollars(entry.usd)],
      ["Ended with", entry.reply?.finish_reason && h("code", entry.reply.finish_reason)],
    ]),
    tools.length > 0 && ui.folded(`${count(tools.length, "tool")} on offer`, part("Tools", tools)),
    output && ui.folded("The object that was asked for", part("Schema", output.schema)),
    prompt(messages),
    reply(entry),
  ];
}

function gist({ message }) {
  const names = (message.tool_calls ?? []).map((call) => call.name);
  if (names.length) return `calls ${names.join(", ")}`;
  return typeof message.content === "string" && `“${clip(message.content, 70)}”`;
}

/** For each kind: its label, its line, its status, and a function for what opens below those. */
const ENTRIES = {
  model: (entry) => [
    "Model",
    [`${entry.agent} asked ${entry.request.model}`, entry.reply && [": ", gist(entry.reply)]],
    !entry.reply && entry.input_tokens == null && "failed",
    () => modelCall(entry),
  ],
  embedding: ({ agent, model, texts, failed, http_status, input_tokens, usd }) => [
    "Embedding",
    `${agent} sent ${count(texts, "text")} to ${model}`,
    failed && "failed",
    () =>
      failed
        ? ui.notice(modelFailure(http_status), "bad")
        : ui.facts([
            ["Tokens", input_tokens != null && `${input_tokens} in`],
            ["Cost", usd != null && dollars(usd)],
          ]),
  ],
  route: ({ agent, chosen, detail }) => [
    "Routing",
    chosen ? `${agent} chose ${chosen}` : `${agent} kept it`,
    null,
    () => [
      ui.facts([
        ["Method", detail.method],
        ["Reason", detail.reason],
      ]),
      part("Candidates", detail.candidates),
    ],
  ],
  tool: ({ agent, name, args, result, failed }) => [
    "Tool",
    `${agent} called ${name}`,
    failed ? "failed" : "done",
    () => [part("Arguments", args), part("Result", result)],
  ],
  action: ({ agent, action }) => [
    "Action",
    `${agent} called ${action.name}`,
    action.status,
    () => [
      action.error && ui.notice([action.error.message, action.error.detail].join(" "), "bad"),
      part("Arguments", action.args),
      part("Request", action.request),
      part("Result", action.result),
      part("Policies", action.policies),
    ],
  ],
  approval: ({ approval }) => [
    "Approval",
    approval.headline,
    approval.status,
    () => [
      part("Arguments", approval.first_args ?? approval.action.args),
      h("p", h("a", { href: at`console/inbox/${approval.id}` }, "Open the request")),
    ],
  ],
  decision: ({ vote }) => [
    "Decision",
    `${vote.decided_by} ${VOTES[vote.type]} it`,
    null,
    () => [
      ui.facts([["Time", moment(vote.created_at)]]),
      part("Note", vote.message),
      part("Arguments", vote.args),
    ],
  ],
};

function drawEntry(entry) {
  const [label, line, status, contents] = ENTRIES[entry.kind](entry);
  const body = h(".stack");
  // A prompt can be large, so it is drawn when it is first opened.
  const ontoggle = () => body.firstChild || fill(body, contents());
  const summary = h(
    "summary",
    ui.tag(label),
    " ",
    h("strong", line),
    " ",
    status && [ui.pill(status), " "],
    h("span.hint", entry.seconds != null && duration(entry.seconds)),
  );
  return h("details", { ontoggle }, summary, body);
}

export async function trace(id) {
  const drawn = new Map(); // so that one that is open stays open when more are shown
  const once = (each) => drawn.get(each.id) ?? drawn.set(each.id, drawEntry(each)).get(each.id);
  const [task, entries] = await Promise.all([
    get(at`api/tasks/${id}`),
    ui.paged(
      at`api/tasks/${id}/trace`,
      { limit: 25 },
      (items) => h(".steps", items.map(once)),
      h("p.muted", "Nothing is recorded of this run, or its trace has expired."),
    ),
  ]);
  return [
    ui.back("The run", at`console/activity/runs/${id}`),
    ui.head(`Trace of ${task.agent}`, clip(task.message, 200), ui.pill(task.status)),
    ui.card(null, entries),
  ];
}
