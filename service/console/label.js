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
/** How many grids back from the newest saved one is on show. 0 is a new grid. */
let back = 0;
let key = null;
let shown = null;
let busy = false;
/** Whether a choice on the grid on show is not saved. */
let isEdited = false;
/** Enter is heeded only once a grid has been on show for so long, or has been worked on. */
const LOOK_MS = 700;
let shownAt = 0;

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
  byId("back").disabled = busy || !shown || back >= shown.saved_grids;
}

async function next(backTo = 0) {
  key ??= (await api.get("start")).key;
  const grid = await api.post(`${key}/grid`, { concept: byId("concept").value || null, skipped: [...skipped], back: backTo });
  back = backTo;
  const choice = byId("concept").value;
  const option = ({ name, yes, no }) => html("option", { value: name }, `${name} (${yes} yes, ${no} no)`);
  byId("concept").replaceChildren(html("option", { value: "" }, "Whichever teaches most"), ...grid.tallies.map(option));
  byId("concept").value = choice;
  const answers = grid.tallies.reduce((sum, { yes, no }) => sum + yes + no, 0);
  const purpose = grid.checking ? " These are test images: they check the concepts, and teach nothing." : "";
  setText(byId("progress"), `${count(answers, "answer")} saved in ${grid.table}.${purpose}`);
  show({ ...grid, answers: new Map(grid.images.map(({ row, answer }) => [row, back ? answer : false])) });
}

function show(grid) {
  [shown, shownAt] = [grid, performance.now()];
  byId("task").hidden = !grid.concept;
  setText(byId("phrase"), grid.phrase ?? "Nothing is left to ask.");
  byId("grid").replaceChildren(...grid.images.map((image) => tile(grid.answers, image)));
  isEdited = false;
  scrollTo(0, 0);
}

function tile(answers, { row, name }) {
  const mark = html("span", { class: "mark" });
  const image = html("img", { src: `${key}/images/${row}`, alt: name, onload: enable });
  const choose = html("button", { class: "choose", title: name, onclick: () => say(answers.get(row) !== true) }, image, mark);
  const unsure = html("button", { class: "plain quiet", onclick: () => say(null) }, "Can’t tell");
  const enlarge = html("button", { class: "plain quiet", onclick: () => image.requestFullscreen?.() }, "Enlarge");
  function say(answer) {
    answers.set(row, answer);
    isEdited = true;
    choose.setAttribute("aria-pressed", answer ?? "mixed");
    setText(mark, WORDS.get(answer));
  }
  // After a click, Enter is to save the grid and not to press the button again.
  for (const button of [choose, unsure, enlarge]) button.addEventListener("click", ({ detail }) => detail && button.blur());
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

const mayLeave = () => !isEdited || confirm("Your choices on this grid are not saved. Leave it?");

byId("save").onclick = ({ detail }) =>
  detail < 2 &&
  (detail === 1 || isEdited || performance.now() - shownAt > LOOK_MS) &&
  act(async () => {
    const before = back ? Object.fromEntries(shown.images.map(({ row, answer }) => [row, answer])) : {};
    const answers = Object.fromEntries(shown.answers);
    const { kept } = await api.post(`${key}/answers`, { concept: shown.concept, answers, before });
    isEdited = false;
    await next();
    if (kept.length > 0) throw new Error(`${count(kept.length, "image")} had been answered elsewhere, and that stays: ${kept.join(", ")}. Back shows them.`);
  });
byId("skip").onclick = () =>
  mayLeave() &&
  act(() => {
    skipped.add(shown.concept);
    byId("concept").value = "";
    return next();
  });
byId("back").onclick = () => mayLeave() && act(() => next(back + 1));
byId("concept").onchange = () => mayLeave() && act(next);
addEventListener("beforeunload", (event) => isEdited && event.preventDefault());
document.addEventListener("keydown", (event) => {
  const button = { Enter: "save", b: "back" }[event.key];
  const isOwnKey = event.target.closest(event.key === "Enter" ? "button, select" : "select");
  if (!button || event.ctrlKey || event.metaKey || isOwnKey) return;
  event.preventDefault();
  if (!event.repeat) byId(button).click();
});
act(next);
