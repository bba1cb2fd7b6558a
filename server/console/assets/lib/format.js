// Numbers, times and names, as people read them.

import { h } from "./dom.js";

const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

const fromNow = new Intl.RelativeTimeFormat("en");

function relative(iso) {
  const seconds = (new Date(iso) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (!unit) return seconds > 5 ? "in under a minute" : "just now";
  return fromNow.format(Math.round(seconds / size), unit);
}

const exact = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
export const moment = (iso) => exact.format(new Date(iso));
export const when = (iso) => h("time", { datetime: iso, title: moment(iso) }, relative(iso));

setInterval(() => {
  for (const time of document.querySelectorAll("time")) time.textContent = relative(time.dateTime);
}, 20_000);

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

export const between = (start, end) => (new Date(end) - new Date(start)) / 1000;
export const number = (value) => (value == null ? "–" : value.toLocaleString("en"));
export const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
export const dollars = (usd) => (usd == null ? "–" : `$${usd.toFixed(usd && usd < 1 ? 4 : 2)}`);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (name) => name.replaceAll("_", " ").replace(/^./, (c) => c.toUpperCase());
export const named = (list) => list.map((each) => [each.slug, each.name ?? each.slug]);
export const pretty = (value) => JSON.stringify(value, null, 2);

export const clip = (text, length) =>
  text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text;

export const slugOf = (name = "") =>
  name
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{M}/gu, "")
    .replace(/[^a-z0-9]+/g, "-")
    .replace(/^-|-$/g, "")
    .slice(0, 64);

export const used = (usage) =>
  count(usage.total_tokens, "token") + (usage.usd ? ` · ${dollars(usage.usd)}` : "");

const CUT_SHORT = {
  cancelled: "Stopped",
  length: "Cut off at the length limit",
  content_filter: "Cut off by the provider's filter",
};

/** Why an `incomplete` answer ends where it does. */
export const cutShort = ({ incomplete }) => CUT_SHORT[incomplete];
