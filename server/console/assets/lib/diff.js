// The differences between two texts, line by line.

import { h } from "./dom.js";

const MAX_CELLS = 4_000_000;

function changes(before, after) {
  if (before.length * after.length > MAX_CELLS)
    return [...before.map((line) => ["del", line]), ...after.map((line) => ["ins", line])];
  // shared[i][j]: how many lines the two have in common from there on.
  const shared = Array.from({ length: before.length + 1 }, () => new Uint16Array(after.length + 1));
  for (let i = before.length - 1; i >= 0; i--)
    for (let j = after.length - 1; j >= 0; j--)
      shared[i][j] =
        before[i] === after[j]
          ? shared[i + 1][j + 1] + 1
          : Math.max(shared[i + 1][j], shared[i][j + 1]);
  const found = [];
  for (let i = 0, j = 0; i < before.length || j < after.length; ) {
    if (before[i] === after[j]) {
      found.push(["span", before[i++]]);
      j++;
    } else if (j === after.length || (i < before.length && shared[i + 1][j] >= shared[i][j + 1]))
      found.push(["del", before[i++]]);
    else found.push(["ins", after[j++]]);
  }
  return found;
}

export const diff = (before, after) =>
  h(
    ".diff",
    changes(before.split("\n"), after.split("\n")).map(([tag, line]) => h(tag, line)),
  );
