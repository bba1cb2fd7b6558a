// Markdown as elements. HTML stays text, and an image becomes a link, so nothing is ever loaded.

import { h } from "./dom.js";

const MAX_DEPTH = 8;
const FENCE = /^\s*(`{3,}|~{3,})/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])( ?\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
const DIVIDER = /^[ |:]*-[-|: ]*$/;
// Every repeat is bounded, so that no answer can stall the page.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /`(?<code>[^`]{1,2000})`/,
    /(?<image>!?)\[(?<label>[^[\]]{0,500})\]\((?<target>[^\s()]{1,2000})(?: "[^"]{0,200}")?\)/,
    /\*\*(?<strong>\S.{0,2000}?)\*\*(?!\*)/,
    /~~(?<struck>\S.{0,2000}?)~~/,
    /\*(?<starred>[^\s*][^*\n]{0,2000})(?<!\s)\*/,
    /(?<!\w)_(?<lined>[^\s_][^_\n]{0,2000})_(?!\w)/,
    /(?<bare>https?:\/\/[^\s<>"]{0,2000}[^\s<>".,;:!?)])/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

const anchor = (href, text) =>
  h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer nofollow" }, text);

function span({ 0: whole, groups: found }, depth) {
  if (found.escaped) return found.escaped;
  if (found.code) return h("code", found.code);
  if (found.strong) return h("strong", inline(found.strong, depth));
  if (found.struck) return h("del", inline(found.struck, depth));
  if (found.bare) return anchor(found.bare, found.bare);
  if (!found.target) return h("em", inline(found.starred ?? found.lined, depth));
  if (!/^(https?:\/\/|mailto:)/i.test(found.target)) return whole;
  return anchor(found.target, (found.image && "Image: ") + (found.label || found.target));
}

function inline(text, depth = 0) {
  if (depth > MAX_DEPTH) return text;
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(INLINE)) {
    parts.push(text.slice(done, match.index), span(match, depth + 1));
    done = match.index + match[0].length;
  }
  return [...parts, text.slice(done)];
}

function table([names, , ...rows]) {
  const row = (line, cell) => {
    const texts = line
      .trim()
      .replace(/^\||\|$/g, "")
      .split(/(?<!\\)\|/);
    return h(
      "tr",
      texts.map((text) => h(cell, inline(text.trim()))),
    );
  };
  const body = h(
    "tbody",
    rows.map((line) => row(line, "td")),
  );
  return h(".scroll", { tabindex: 0 }, h("table", h("thead", row(names, "th")), body));
}

function list(lines, depth) {
  const [, indent, marker] = lines[0].match(ITEM);
  const items = [];
  for (const line of lines) {
    const opens = line.match(ITEM);
    if (opens && opens[1].length <= indent.length + 1) items.push([line.slice(opens[0].length)]);
    else items.at(-1).push(line.replace(/^ {1,3}/, ""));
  }
  const drawn = items.map((item) => h("li", blocks(item, depth + 1)));
  return /\d/.test(marker) ? h("ol", { start: parseInt(marker, 10) }, drawn) : h("ul", drawn);
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return h("p", lines.join("\n"));
  const drawn = [];
  let at = 0;
  const takeWhile = (goesOn) => {
    const start = at++;
    while (at < lines.length && goesOn(lines[at])) at++;
    return lines.slice(start, at);
  };
  const opensTable = () =>
    lines[at].includes("|") && lines[at + 1]?.includes("|") && DIVIDER.test(lines[at + 1]);
  const opensBlock = (line) =>
    [FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(line)) || opensTable();

  while (at < lines.length) {
    const line = lines[at];
    if (!line.trim()) at++;
    else if (FENCE.test(line)) {
      const fence = line.match(FENCE)[1];
      const code = takeWhile((next) => !next.trim().startsWith(fence)).slice(1);
      drawn.push(h("pre", h("code", code.join("\n"))));
      at++;
    } else if (HEADING.test(line)) {
      const [, marks, text] = lines[at++].match(HEADING);
      drawn.push(h(marks.length < 3 ? "h3" : "h4", inline(text)));
    } else if (RULE.test(line)) {
      drawn.push(h("hr"));
      at++;
    } else if (QUOTE.test(line)) {
      const quoted = takeWhile((next) => QUOTE.test(next)).map((each) => each.replace(QUOTE, ""));
      drawn.push(h("blockquote", blocks(quoted, depth + 1)));
    } else if (ITEM.test(line)) {
      const isNumbered = (each) => /^\s*\d/.test(each);
      const belongs = (next) =>
        /^( {2}|\s*$)/.test(next) || (ITEM.test(next) && isNumbered(next) === isNumbered(line));
      drawn.push(list(takeWhile(belongs), depth));
    } else if (opensTable()) drawn.push(table(takeWhile((next) => next.includes("|"))));
    else
      drawn.push(h("p", inline(takeWhile((next) => next.trim() && !opensBlock(next)).join("\n"))));
  }
  return drawn;
}

export const markdown = (text) => h(".prose", blocks(text.split(/\r?\n/), 0));
