// `gcbm label`: a grid of images for one concept. Those that are left unchosen are saved as "no".

import { Api } from "./api.js";
import { byId, html, setText, showText } from "./elements.js";
import { count } from "./format.js";

const WORDS = new Map([
  [true, "Yes"],
  [false, "No"],
  [null, "Can’t tell"],
]);

const api = new Api(() => Promise.reject(new Error("The page was refused.")));
const skipped = new Set();
/** The grids that were saved, each with its `answers` by row. */
const saved = [];
let key = null;
let shown = null;
let busy = false;

/** One request at a time, so that a double press can't answer a grid that nobody has seen. */
async function act(work) {
  if (busy) return;
  busy = true;
  enable();
  byId("failure").hidden = true;
  try {
    await work();
  } catch (error) {
    showText(byId("failure"), error.message);
  }
  busy = false;
  enable();
}

function enable() {
  const isSeen = [...byId("grid").querySelectorAll("img")].every((image) => image.complete);
  byId("save").disabled = busy || !shown?.concept || !isSeen;
  byId("skip").disabled = busy || !shown?.concept;
  byId("back").disabled = busy || saved.length === 0;
}

async function next() {
  key ??= (await api.get("start")).key;
  const grid = await api.post(`${key}/grid`, { concept: byId("concept").value || null, skipped: [...skipped] });
  const choice = byId("concept").value;
  const option = ({ name, yes, no }) => html("option", { value: name }, `${name} (${yes} yes, ${no} no)`);
  byId("concept").replaceChildren(html("option", { value: "" }, "Whichever teaches most"), ...grid.tallies.map(option));
  byId("concept").value = choice;
  const answers = grid.tallies.reduce((sum, { yes, no }) => sum + yes + no, 0);
  const purpose = grid.checking ? " These are test images: they check the concepts, and teach nothing." : "";
  setText(byId("progress"), `${count(answers, "answer")} saved in ${grid.table}.${purpose}`);
  show({ ...grid, answers: new Map(grid.images.map(({ row }) => [row, false])) });
}

function show(grid) {
  shown = grid;
  byId("task").hidden = !grid.concept;
  setText(byId("phrase"), grid.phrase ?? "Nothing is left to ask.");
  byId("grid").replaceChildren(...grid.images.map((image) => tile(grid.answers, image)));
  scrollTo(0, 0);
}

function tile(answers, { row, name }) {
  const mark = html("span", { class: "mark" });
  const image = html("img", { src: `${key}/images/${row}`, alt: name, onload: enable });
  const choose = html("button", { class: "choose", title: name, onclick: () => say(answers.get(row) !== true) }, image, mark);
  const unsure = html("button", { class: "plain quiet", onclick: () => say(answers.get(row) === null ? false : null) }, "Can’t tell");
  const enlarge = html("button", { class: "plain quiet", onclick: () => image.requestFullscreen?.() }, "Enlarge");
  function say(answer) {
    answers.set(row, answer);
    choose.setAttribute("aria-pressed", answer ?? "mixed");
    setText(mark, WORDS.get(answer));
  }
  image.onerror = () => {
    say(null);
    enable();
  };
  image.onclick = (event) => {
    if (!document.fullscreenElement) return;
    event.stopPropagation();
    document.exitFullscreen();
  };
  say(answers.get(row));
  return html("figure", {}, choose, unsure, enlarge);
}

byId("save").onclick = ({ detail }) =>
  detail < 2 &&
  act(async () => {
    await api.post(`${key}/answers`, { concept: shown.concept, answers: Object.fromEntries(shown.answers) });
    if (saved.at(-1) !== shown) saved.push(shown);
    await next();
  });
byId("skip").onclick = () =>
  act(() => {
    skipped.add(shown.concept);
    byId("concept").value = "";
    return next();
  });
byId("back").onclick = () => act(() => show(saved.pop()));
byId("concept").onchange = () => act(next);
document.addEventListener("keydown", (event) => {
  const button = { Enter: "save", b: "back" }[event.key];
  if (!button || event.ctrlKey || event.metaKey || event.target.closest("header, .plain")) return;
  event.preventDefault(); // The space bar chooses an image.
  if (!event.repeat) byId(button).click();
});
act(next);
