// Inside a workspace: one conversation, live, beside who is there and what they are doing.

import { at, get, go, many, me, post, uuid } from "../../lib/api.js";
import { approvalCard } from "../../lib/approval.js";
import { fill, h } from "../../lib/dom.js";
import { when } from "../../lib/format.js";
import { onApproval, subscribe } from "../../lib/live.js";
import { markdown } from "../../lib/markdown.js";
import { composer, log } from "../../lib/talk.js";
import { button, empty, head, menu, notice, pill, tag } from "../../lib/ui.js";
import { completeMentions } from "./mentions.js";
import { newConversation, settings, sharedContext } from "./setup.js";

const PAGE = 50;

function bubble(sender, isAgent, about, ...body) {
  const avatar = h(
    `span.avatar.${isAgent ? "agent" : ""}`,
    { "aria-hidden": "true" },
    [...sender][0].toUpperCase(),
  );
  return h("article.post", avatar, h("div", h("p.row", h("strong", sender), about), body));
}

const failures = ({ deliveries }) =>
  deliveries.map(
    ({ agent, status, error }) =>
      status === "failed" &&
      notice(`${agent ?? "The team"} could not answer. ${error ?? ""}`, "bad"),
  );

/** Only the newest page is drawn at first, however long the conversation is. */
function messages(read, first) {
  const { node, entries, toEnd } = log("Messages");
  const [said, drafts, asks] = [h(".entries"), h(".entries"), h(".entries")];
  const faults = new Map();
  const none = empty("No messages yet", "Type @ to ask an agent by name, or just write.");
  const drawn = (message) => {
    const isAgent = message.sender_type === "agent";
    const about = [
      message.recipient &&
        message.recipient !== me.id &&
        h("span.muted", `to ${message.recipient}`),
      !/question|response/.test(message.kind) && tag(message.topic ?? message.kind),
      h("span.hint", when(message.created_at)),
    ];
    faults.set(message.id, h("div", failures(message)));
    none.remove();
    const content = isAgent ? markdown(message.content) : h("p.text", message.content);
    return bubble(message.sender, isAgent, about, content, faults.get(message.id));
  };
  const addPage = ({ items, next }) => {
    for (const message of items) said.prepend(drawn(message));
    const earlier = button("Show earlier messages", async () => {
      addPage(await read(next));
      earlier.remove();
    });
    if (next) said.prepend(earlier);
  };
  fill(entries, none, said, drafts, asks);
  addPage(first);

  const streams = new Map();
  const endStream = (agent) => {
    streams.get(agent)?.node.remove();
    streams.delete(agent);
  };
  return {
    node,
    asks,
    toEnd,
    has: (id) => faults.has(id),
    endStream,
    add(message) {
      if (message.sender_type === "agent") endStream(message.sender);
      if (!faults.has(message.id)) said.append(drawn(message));
    },
    update: (message) => faults.has(message.id) && fill(faults.get(message.id), failures(message)),
    stream(agent, text) {
      if (!streams.has(agent)) {
        const words = h("p.text.muted");
        streams.set(agent, {
          words,
          node: drafts.appendChild(bubble(agent, true, h("span.hint", "writing…"), words)),
        });
      }
      streams.get(agent).words.append(text);
    },
  };
}

function roster(workspace, doing) {
  const agentRow = ({ slug, role }) => {
    const { status = "idle", queued = 0 } = doing.get(slug) ?? {};
    const note = h("span.hint", ` ${role}`, queued > 0 && ` · ${queued} queued`);
    return h("li.row.apart", h("span", h("strong", slug), note), pill(status));
  };
  return workspace.agents.length
    ? h("ul.plain", workspace.agents.map(agentRow))
    : h("p.hint", "Add agents in Settings.");
}

export async function room(id, conversation_id) {
  const home = at`api/workspaces/${id}`;
  // Its cursor is read first, so that the subscription misses nothing that the lists lack.
  let workspace = await get(home);
  const read = (after) =>
    get(`${home}/messages`, { conversation_id, order: "desc", limit: PAGE, after });
  const [first, conversations, entries] = await Promise.all([
    read(),
    many(`${home}/conversations`),
    many(`${home}/context`),
  ]);
  const [thread, context] = [messages(read, first), sharedContext(workspace, entries)];
  const [title, agents, online] = [h("div"), h("div"), h("div")];
  const doing = new Map();

  const drawSetup = () => {
    const names = conversations.map((each) => [each.id, each.title || each.agent || "General"]);
    const open = (chosen) => go(at`console/workspaces/${id}/${chosen}`);
    fill(
      title,
      head(
        workspace.name,
        null,
        names.length > 1 && menu("Conversation", names, conversation_id, open),
        workspace.access !== "viewer" &&
          button("New conversation", () => newConversation(workspace)),
        workspace.access === "owner" && button("Settings", () => settings(workspace)),
      ),
    );
    fill(agents, roster(workspace, doing));
  };
  drawSetup();

  const [approvals, cards] = [new Map(), new Map()];
  const drawAsks = () => {
    const tasks = new Set([...doing.values()].map((each) => each.task_id));
    for (const approval of approvals.values()) {
      if (approval.status !== "pending") cards.get(approval.id)?.remove();
      else if (tasks.has(approval.task_id) && !cards.has(approval.id))
        cards.set(approval.id, thread.asks.appendChild(approvalCard(approval)));
    }
  };
  onApproval((approval) => drawAsks(approvals.set(approval.id, approval)));

  const isHere = (each) => each.conversation_id === conversation_id;
  const handlers = {
    message: ({ message }) => isHere(message) && thread.add(message),
    status: ({ message }) => thread.update(message),
    token: (frame) => thread.has(frame.reply_to) && thread.stream(frame.agent, frame.text),
    reset: ({ agent }) => thread.endStream(agent),
    context: ({ entry }) => context.note(entry),
    workspace: async () => {
      workspace = await get(home);
      drawSetup();
    },
    presence: ({ online: total, users }) =>
      fill(
        online,
        h("p.hint", `${total} online`),
        h(
          "ul.plain",
          users.map((name) => h("li.present", name)),
        ),
      ),
    agent(frame) {
      doing.set(frame.agent, frame);
      if (frame.status !== "working") thread.endStream(frame.agent);
      fill(agents, roster(workspace, doing));
      drawAsks();
    },
    error: ({ detail }) => title.append(notice(detail, "bad")),
  };
  subscribe({ workspace: id }, (frame) => handlers[frame.type]?.(frame), workspace.cursor);

  // The id stays until the message is taken, so that sending it again cannot double it.
  let unsent = {};
  const writing = composer("Write a message. Type @ to mention", async (content) => {
    if (unsent.content !== content) unsent = { id: uuid(), content, conversation_id };
    await post(`${home}/messages`, unsent);
    unsent = {};
    thread.toEnd();
  });
  completeMentions(writing.box, () => workspace.agents.map(({ slug, role }) => [slug, role]));
  const foot =
    workspace.access === "viewer"
      ? notice(`You may only read here. Ask ${workspace.owner} to add you.`)
      : writing.node;
  const part = (name, content) =>
    h("section.stack", { "aria-label": name }, h("h2", name), content);
  const side = h(
    "aside.panel.slim.stack",
    { "aria-label": "About the workspace" },
    part("Agents", agents),
    part("People", online),
    part("Shared context", context.node),
  );
  return h(".talk", h(".thread", title, thread.node, foot), side);
}
