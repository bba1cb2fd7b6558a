// Draws a directed graph in layers, from the top down.

import { newId, svg } from "./dom.js";
import { clip } from "./format.js";
import { scrolling } from "./ui.js";

const [WIDTH, HEIGHT, GAP, DROP, MARGIN] = [156, 52, 20, 44, 12];
const LANE = 8;

/** Each node's layer. An edge that closes a cycle does not count. */
function layersOf(nodes, edges) {
  const next = new Map(nodes.map((node) => [node.id, []]));
  for (const edge of edges) next.get(edge.from).push(edge.to);
  const order = [];
  const seen = new Set();
  const visit = (id) => {
    if (seen.has(id)) return;
    seen.add(id);
    next.get(id).forEach(visit);
    order.push(id);
  };
  for (const node of nodes) visit(node.id);
  const layer = new Map(nodes.map((node) => [node.id, 0]));
  const placed = new Set();
  for (const id of order.reverse()) {
    placed.add(id);
    for (const to of next.get(id))
      if (!placed.has(to)) layer.set(to, Math.max(layer.get(to), layer.get(id) + 1));
  }
  return layer;
}

/** An edge that spans layers gets a lane in each, so that it passes between the nodes. */
function layOut(nodes, edges) {
  const layer = layersOf(nodes, edges);
  const rows = [];
  const place = (level, width) => {
    const spot = { width, y: MARGIN + level * (HEIGHT + DROP), above: [] };
    rows[level] ??= [];
    rows[level].push(spot);
    return spot;
  };
  const spots = new Map(nodes.map((node) => [node.id, place(layer.get(node.id), WIDTH)]));
  const routes = edges.map((edge) => {
    const isBack = layer.get(edge.to) <= layer.get(edge.from);
    const [top, bottom] = isBack ? [edge.to, edge.from] : [edge.from, edge.to];
    const stops = [spots.get(top)];
    for (let at = layer.get(top) + 1; at < layer.get(bottom); at++) stops.push(place(at, LANE));
    stops.push(spots.get(bottom));
    for (const [index, stop] of stops.slice(1).entries()) stop.above.push(stops[index]);
    return { ...edge, isBack, stops };
  });
  const widthOf = (row) => row.reduce((sum, spot) => sum + spot.width + GAP, -GAP);
  const width = Math.max(...rows.map(widthOf)) + 2 * MARGIN;
  const pull = ({ above }) => above.reduce((sum, each) => sum + each.x, 0) / above.length || 0;
  for (const row of rows) {
    let left = (width - widthOf(row)) / 2;
    for (const spot of row.sort((a, b) => pull(a) - pull(b))) {
      spot.x = left + spot.width / 2;
      left += spot.width + GAP;
    }
  }
  return { spots, routes, width, height: rows.length * (HEIGHT + DROP) - DROP + 2 * MARGIN };
}

function line({ stops, isBack, dashed }, arrow) {
  const shift = isBack ? 18 : 0;
  let d = `M${stops[0].x + shift} ${stops[0].y + HEIGHT}`;
  stops.slice(1).forEach(({ x, y, width }, index) => {
    const middle = y - DROP / 2;
    d += `C${stops[index].x + shift} ${middle} ${x + shift} ${middle} ${x + shift} ${y - 6}v6`;
    if (width === LANE) d += `v${HEIGHT}`;
  });
  const marker = { [isBack ? "marker-start" : "marker-end"]: `url(#${arrow})` };
  return svg(`path.edge.${dashed ? "dashed" : ""}`, { d, ...marker });
}

function box({ id, title, note, tone = "", href, chosen }, { x, y }, choose) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    choose(id);
  };
  const pressing = choose && {
    role: "button",
    tabindex: 0,
    "aria-pressed": String(!!chosen),
    "data-key": `node ${id}`,
    onclick: () => choose(id),
    onkeydown,
  };
  return svg(
    `${href ? "a" : "g"}.node.${tone}`,
    { href, ...pressing },
    svg("title", `${title} ${note ?? ""}`),
    svg("rect", { x: x - WIDTH / 2, y, width: WIDTH, height: HEIGHT, rx: 10 }),
    svg("text", { x, y: y + (note ? 23 : 31) }, clip(title, 19)),
    note && svg("text.note", { x, y: y + 40 }, clip(note, 24)),
  );
}

/** Nodes are {id, title, note, tone, href, chosen}, and edges {from, to, dashed}. */
export function drawing(label, nodes, edges, choose) {
  if (!nodes.length) return null;
  const ids = new Set(nodes.map((node) => node.id));
  const real = edges.filter(({ from, to }) => from !== to && ids.has(from) && ids.has(to));
  const { spots, routes, width, height } = layOut(nodes, real);
  const id = newId();
  const tip = { id, viewBox: "0 0 8 8", refX: 8, refY: 4, orient: "auto-start-reverse" };
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, width },
    svg("marker", { ...tip, markerWidth: 5, markerHeight: 5 }, svg("path", { d: "M0 0l8 4-8 4z" })),
    routes.map((route) => line(route, id)),
    nodes.map((node) => box(node, spots.get(node.id), choose)),
  );
  picture.style.minWidth = `${width * 0.6}px`;
  const frame = scrolling(label, picture, "drawing");
  requestAnimationFrame(() => (frame.scrollLeft = (frame.scrollWidth - frame.clientWidth) / 2));
  return frame;
}

const doerOf = (step) =>
  step.agent ?? (step.approval ? "a person" : (step.workflow ?? (step.steps && "sub-project")));

/** The steps of a workflow or a plan. `more` adds to a step's node. */
export function stepsDrawing(steps, more = () => ({}), choose = undefined) {
  const nodes = steps.map((step) => ({
    id: step.id,
    title: step.name ?? step.id ?? "",
    note: doerOf(step),
    ...more(step),
  }));
  const edges = steps.flatMap((step) =>
    (step.needs ?? []).map((from) => ({ from, to: step.id, dashed: !!step.when })),
  );
  return drawing("The steps", nodes, edges, choose);
}
