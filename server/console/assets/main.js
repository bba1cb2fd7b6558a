// Starts the page of the section that the address names, and keeps the inbox's count.

import { pageData } from "./lib/api.js";
import { onApproval, waitsForMe } from "./lib/live.js";
import { load } from "./lib/ui.js";

const waiting = new Set();
onApproval((approval) => {
  waiting[waitsForMe(approval) ? "add" : "delete"](approval.id);
  const badge = document.getElementById("waiting");
  badge.hidden = !waiting.size;
  badge.textContent = waiting.size;
});

const page = await import(`./pages/${pageData.section}.js`);
load(() => page.default(...pageData.parts), document.getElementById("main"));
