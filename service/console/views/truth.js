// The reviewer's say on the class, and undo and reset. Only a click, Enter or Accept ever gives a class.

import { byId, html, setEnabled, setText } from "../elements.js";
import { matches } from "../format.js";
import { CLASS, NO_CLASS } from "../sheet.js";

const MOST_MATCHES = 8;

export function truthView(session) {
  const [select, search, found] = [byId("true-class"), byId("class-search"), byId("class-matches")];
  let choices = [];
  let listed = null;
  let shown = null;

  function choose(name) {
    session.edit((sheet) => sheet.say(CLASS, name ?? undefined));
    clearSearch();
    byId("truth").focus({ preventScroll: true }); // The next key is a shortcut again.
  }

  function clearSearch() {
    search.value = "";
    found.replaceChildren();
  }

  select.onchange = () => choose(choices[select.selectedIndex]);
  // A closed list would choose, and so save, every class that a key passes. Keys go to the search instead.
  select.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const isLetter = event.key.length === 1 && event.key !== " ";
    if (!isLetter && !/^(Arrow|Page|Home|End)/.test(event.key)) return;
    event.preventDefault();
    search.value = isLetter ? event.key : "";
    search.focus();
    search.oninput();
  };
  search.oninput = () => {
    const { model } = session;
    const text = search.value.trim().toLowerCase();
    const rank = (name) => Number(model.classTitle(name).toLowerCase() !== text); // The very name comes first.
    const names = [...model.classes, NO_CLASS].filter((name) => matches(`${model.classTitle(name)} ${name || ""}`, text));
    const match = (name) => html("button", { class: "clipped", onclick: () => choose(name) }, model.classTitle(name));
    const best = names.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_MATCHES);
    found.replaceChildren(...(text ? best.map(match) : []));
    if (text && names.length === 0) found.append(html("span", { class: "quiet" }, "No class matches."));
  };
  byId("class-finder").onkeydown = (event) => {
    const stops = [search, ...found.querySelectorAll("button")];
    const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (offset) stops[stops.indexOf(event.target) + offset]?.focus();
    else if (event.key === "Enter" && event.target === search) stops[1]?.click();
    else if (event.key === "Escape") (clearSearch(), byId("truth").focus());
    else return event.stopPropagation(); // Typing on, over a match, must not accept.
    event.preventDefault();
  };

  // The second click of a double one would land on the next image.
  byId("accept").onclick = (event) => event.detail < 2 && session.accept();
  byId("undo").onclick = () => session.undo();
  byId("reset").onclick = () => session.edit((sheet) => sheet.reset());

  return ({ model, review, answer }) => {
    if (!model || !review) return;
    if (review !== shown) clearSearch();
    shown = review;
    if (listed !== model || !choices.includes(review.trueClass)) {
      // A class that was given under an earlier model stays on the list.
      choices = [...new Set([null, NO_CLASS, ...model.classes, review.trueClass])];
      const option = (name) => html("option", name ? { value: name } : {}, model.classTitle(name) ?? "");
      select.replaceChildren(...choices.map(option));
      listed = model;
    }
    setText(select.options[0], review.sheet?.conflicts.includes(CLASS) ? "Reviewers disagree" : review.hasClass && review.trueClass === null ? "Left blank" : "Not checked");
    select.selectedIndex = choices.indexOf(review.trueClass);
    select.disabled = search.disabled = !answer;
    setText(byId("accept"), review.hasClass ? "Next" : "Accept, next");
    setEnabled(byId("accept"), session.canAccept);
    setEnabled(byId("undo"), session.canUndo);
    setEnabled(byId("reset"), Boolean(review.sheet?.canReset));
  };
}
