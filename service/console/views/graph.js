// The concept graph as an arc diagram: the names stay level and legible, on a phone too.

import { byId, setText, svg } from "../elements.js";
import { count, isVisible, percent } from "../format.js";

const MOST_SET = 4;
const MOST_QUIET_EDGES = 24;
const LEAST_ROW = 20;
const MOST_ROW = 30;
const RADIUS = 6;

const ruler = document.createElement("canvas").getContext("2d");

export function graphView(session, reveal) {
  const drawing = byId("graph");
  let last = {};

  function draw() {
    const { model, review, answer } = last;
    byId("graph-panel").hidden = !answer || model.edges.length === 0;
    if (byId("graph-panel").hidden) return;
    const moves = new Map(answer.propagated.filter(isVisible).map((move) => [move.name, move]));
    const { width, height } = drawing.getBoundingClientRect();
    const checks = model.checks(review.answers);
    const nodes = chooseNodes(model, review.first, checks, answer, moves, Math.floor(height / LEAST_ROW));
    const row = Math.min(MOST_ROW, height / nodes.length);
    const x = Math.round(0.26 * width);
    const nodeAt = new Map(nodes.map((node, at) => [node.name, { ...node, y: row * (at + 0.5) }]));

    const edges = model.edges.filter(({ source, target }) => nodeAt.has(source) && nodeAt.has(target));
    const carried = edges.filter(({ source, target }) => nodeAt.get(source).overridden && moves.has(target));
    const quiet = edges.filter((edge) => !carried.includes(edge)).slice(0, MOST_QUIET_EDGES);
    const arc = (kind) => (edge) =>
      edgeArc(edge, kind, nodeAt, x, row * (nodes.length - 1), Math.abs(model.edges[0].weight));
    ruler.font = `600 12.5px ${getComputedStyle(drawing).fontFamily}`; // The widest that a node's text gets.
    const roomBeside = (reading) => width - x - 4 * RADIUS - ruler.measureText(reading).width;

    drawing.replaceChildren(
      ...quiet.map(arc(carried.length > 0 ? "faint" : "")),
      ...carried.map(arc("carried")),
      ...[...nodeAt.values()].map(({ name, y, probability, overridden }) => {
        const move = moves.get(name);
        const reading = `${move ? `${percent(move.before)} → ` : overridden ? "set " : ""}${percent(probability)}`;
        const kind = checks.has(name) ? "set checked" : overridden ? "set" : move ? "moved" : "";
        return svg(
          "g",
          { class: `node small ${kind}`, onclick: () => reveal([name]) },
          svg("title", {}, name),
          svg("circle", { cx: x, cy: y, r: RADIUS, "--share": probability }),
          svg("text", { x: x + 2 * RADIUS, y }, shorten(model.concepts.get(name).title, roomBeside(reading))),
          svg("text", { x: width, y, class: "reading" }, reading),
        );
      }),
    );

    const corrected = answer.concepts.some(({ overridden }) => overridden);
    const effect = corrected
      ? `The checks moved ${count(moves.size, "other concept")}.`
      : "A check spreads along the arcs.";
    const part =
      nodes.length < model.concepts.size ? ` Showing ${nodes.length} of ${model.concepts.size}.` : "";
    setText(byId("graph-summary"), effect + part);
  }

  new ResizeObserver(() => last.answer && last.review.first && draw()).observe(drawing);

  return (shown) => {
    const changed = shown.answer !== last.answer;
    last = shown;
    if (changed) draw();
  };
}

/** What was set, then what moved most, then the ends of the edges that bear most on the answer. */
function chooseNodes(model, first, checks, answer, moves, most) {
  const reading = (name, prediction = answer) => prediction.concepts[model.concepts.get(name).index];
  const surprise = ({ name, probability }) =>
    checks.has(name) + Math.abs(probability - reading(name, first).probability);
  const bearing = ({ source, target, weight }) =>
    Math.abs(weight) * (Math.abs(reading(source).contribution) + Math.abs(reading(target).contribution));
  const set = answer.concepts
    .filter(({ overridden }) => overridden)
    .sort((a, b) => surprise(b) - surprise(a));
  const ranked = new Set([
    ...set
      .slice(0, MOST_SET)
      .filter((concept) => surprise(concept) > 0.1)
      .map(({ name }) => name),
    ...moves.keys(),
    ...model.edges
      .toSorted((a, b) => bearing(b) - bearing(a))
      .flatMap(({ source, target }) => [source, target]),
    ...model.concepts.keys(),
  ]);
  const chosen = new Set([...ranked].slice(0, most));
  return answer.concepts.filter(({ name }) => chosen.has(name));
}

function edgeArc({ source, target, weight }, kind, nodeAt, x, span, strongest) {
  const [from, to] = [nodeAt.get(source).y, nodeAt.get(target).y];
  const edge = x - RADIUS - 2;
  const height = Math.abs(to - from) / 2;
  const reach = (edge - 2) * ((2 * height) / span) ** 0.75;
  const arc = `M${edge},${from} A${reach},${height} 0 0 ${from < to ? 0 : 1} ${edge},${to}`;
  const arrow = kind === "carried" ? " m-6,-3.5 l6,3.5 l-6,3.5" : "";
  return svg(
    "path",
    {
      d: arc + arrow,
      class: `edge ${weight > 0 ? "raises" : "lowers"} ${kind}`,
      "stroke-width": 0.75 + (1.75 * Math.abs(weight)) / strongest,
    },
    svg("title", {}, `${source} makes ${target} ${weight > 0 ? "likelier" : "rarer"}`),
  );
}

/** Cut from the middle: a concept's value is at the end of its name. */
function shorten(text, room) {
  let shown = text;
  for (let letters = text.length - 2; letters > 2 && ruler.measureText(shown).width > room; letters--) {
    const head = Math.floor(0.45 * letters);
    shown = `${text.slice(0, head)}…${text.slice(head - letters)}`;
  }
  return shown;
}
