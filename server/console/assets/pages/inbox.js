// The inbox: what waits for a decision, and what has been decided.

import { at, get, many } from "../lib/api.js";
import { approvalCard, headline, statusPill } from "../lib/approval.js";
import { h } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { learn, onApproval } from "../lib/live.js";
import { back, button, empty, head, link, paged, table, tabs } from "../lib/ui.js";

const AT_ONCE = 25;

/** Oldest first, and a decided one stays, so that no card slides under the pointer. */
async function waiting() {
  (await many("api/approvals", { status: "pending" })).forEach(learn);
  const cards = h(".stack");
  const nothing = empty(
    "Nothing is waiting",
    "When an agent needs a decision from you, it shows here at once.",
    link("Chat with an agent", "console/chat"),
  );
  const [shown, queued] = [new Set(), new Map()];
  let room = AT_ONCE;
  const admit = () => {
    const oldest = [...queued.values()].sort((a, b) => a.created_at.localeCompare(b.created_at));
    for (const approval of oldest.slice(0, room - shown.size)) {
      shown.add(approval.id);
      queued.delete(approval.id);
      cards.append(approvalCard(approval, { traced: true }));
    }
    nothing.hidden = shown.size > 0;
    more.hidden = !queued.size;
    more.textContent = `Show more (${queued.size})`;
  };
  const showMore = () => {
    room += AT_ONCE;
    admit();
  };
  const more = button("Show more", showMore, "", { hidden: true });
  onApproval((approval) => {
    if (shown.has(approval.id)) return;
    if (approval.status === "pending") queued.set(approval.id, approval);
    else queued.delete(approval.id);
    queueMicrotask(admit);
  });
  return [nothing, cards, more];
}

function history() {
  const columns = {
    Request: (each) => h("a", { href: at`console/inbox/${each.id}` }, headline(each)),
    "Asked by": (each) => each.requested_by,
    "Decided by": (each) => [...new Set(each.decisions.map((vote) => vote.decided_by))].join(", "),
    Status: statusPill,
    Asked: (each) => when(each.created_at),
  };
  const none = empty("No requests yet", "Those that you asked for or may decide are kept here.");
  return paged("api/approvals", {}, (items) => table("Requests", columns, items), none);
}

export default async function inbox(view) {
  if (view && view !== "history") {
    const card = approvalCard(await get(at`api/approvals/${view}`), { traced: true });
    return h(".narrow.stack", back("Inbox", "console/inbox"), head("Request"), card);
  }
  return h(
    ".narrow.stack",
    head("Inbox", "Nothing here happens until it is approved."),
    tabs("Inbox", view ? "console/inbox/history" : "console/inbox", [
      ["Waiting", "console/inbox"],
      ["History", "console/inbox/history"],
    ]),
    await (view ? history() : waiting()),
  );
}
