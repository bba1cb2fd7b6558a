// A conversation's tasks, each as a message and its answer, followed until it ends.

import { at, post, taskAt } from "./api.js";
import { approvalCard } from "./approval.js";
import { fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { subscribe } from "./live.js";
import { markdown } from "./markdown.js";
import { log } from "./talk.js";
import { button, notice, tag } from "./ui.js";

export const isOpen = (task) => task.status === "running" || task.status === "input_required";

function outcome(task, streamed) {
  const { resolvedBy, resolvedByDisplayName } = task.metadata;
  const text = task.content ?? streamed;
  const made = task.artifact;
  const isData = made && made.format !== "markdown" && made.kind === "plan";
  return [
    isData ? h("p", "The plan is ready.") : text && markdown(text),
    task.status === "failed" && notice(`${task.error} Send it again, or tell an admin.`, "bad"),
    h(
      ".row",
      resolvedBy && h("span.pill.good", `Resolved by ${resolvedByDisplayName ?? resolvedBy}`),
      made && tag(`${sentence(made.kind)}, version ${made.version}`),
      task.status === "cancelled" && tag("Stopped"),
      task.incomplete === "length" && tag("Cut off at the length limit"),
      task.incomplete === "content_filter" && tag("Stopped by a content filter"),
      task.steps && h("a", { href: at`console/projects/runs/${task.task_id}` }, "Open the project"),
    ),
  ];
}

function turn(first, changed) {
  const [asks, answer, progress] = [h(".stack"), h(".stack"), h("p.loading")];
  const seen = new Set();
  let [task, streamed, doing, frameAsked] = [first, "", "Working…", false];
  const draw = () => {
    frameAsked = false;
    fill(answer, outcome(task, streamed));
    answer.ariaBusy = String(task.status === "running");
    progress.hidden = task.status !== "running";
    progress.textContent = doing;
  };
  const handle = ({ type, data, detail }) => {
    if (type === "ok") return;
    if (type === "error") task = { ...task, status: "failed", error: detail };
    else if (type === "done") task = data;
    else task = { ...task, status: "running" };
    if (type === "token") streamed += data.text;
    if (type === "reset") streamed = "";
    if (type === "route" && data.agent) doing = `Asking ${data.agent}…`;
    if (type === "step" && data.notice) doing = data.notice;
    if (type === "approval" && !seen.has(data.id)) asks.append(approvalCard(data));
    if (type === "approval") seen.add(data.id);
    if (!isOpen(task)) end();
    if (type !== "token") changed(task);
    if (!frameAsked) requestAnimationFrame(draw);
    frameAsked = true;
  };
  const end = isOpen(task) && subscribe({ task: task.task_id }, handle);
  draw();
  const said = first.message && h("p.said", first.message);
  return h(".turn", said, h(".reply", asks, answer, progress));
}

/** `onEnd` gets each task that ends while it is followed. */
export function turns(placeholder, onEnd = () => {}) {
  const { node, entries, toEnd } = log("Conversation");
  const open = new Map();
  const cancel = ([id, agent]) => post(taskAt(agent, id, "cancel"));
  const stop = button("Stop", () => Promise.all([...open].map(cancel)), "", { hidden: true });
  const drawn = (task) => {
    const note = (now) => {
      if (isOpen(now)) open.set(task.task_id, task.agent);
      else if (open.delete(task.task_id)) onEnd(now);
      stop.hidden = !open.size;
    };
    note(task);
    return turn(task, note);
  };
  entries.append(placeholder);
  return {
    node,
    stop,
    add(task) {
      placeholder.remove();
      entries.append(drawn(task));
      toEnd();
    },
    /** Tasks from before those that are shown, newest first, and a way to get more. */
    addEarlier(tasks, more) {
      placeholder.remove();
      tasks.forEach((task) => entries.prepend(drawn(task)));
      const earlier =
        more && button("Show earlier messages", () => more().then(() => earlier.remove()));
      if (earlier) entries.prepend(earlier);
    },
  };
}
