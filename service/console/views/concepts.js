// The concepts by group, and which to check next. Rows are made once for a model, so the focus stays put.

import { byId, html, setText } from "../elements.js";
import { isVisible, matches } from "../format.js";
import { ConceptRow } from "./concept_row.js";

const FILTERS = {
  all: () => true,
  likely: ({ probability }) => probability >= 0.5,
  unsure: ({ probability }) => probability > 0.1 && probability < 0.9,
  changed: ({ overridden }, move) => overridden || Boolean(move),
};

export function conceptsView(session) {
  const [list, search, show] = [byId("concepts"), byId("filter"), byId("show")];
  let rows = [];
  let built = null;
  let last = {};
  let suggestedFor;
  /** The list is one stop for the Tab key, and this is the button that it stops at. */
  let stop = null;

  function build(model) {
    const row = (name) => {
      const concept = model.concepts.get(name);
      return new ConceptRow(concept, (present) => session.edit((sheet) => sheet.toggle(concept, present)));
    };
    const sections = model.questions.map((question) => [question, question.concepts.map(row)]);
    rows = sections.flatMap(([, members]) => members);
    list.replaceChildren(...sections.map(([question, members]) => section(model, question, members)));
    setText(byId("presence-title"), model.description.concept_kind === "score" ? "Score" : "Present");
    built = model;
  }

  function render({ model, review, answer }, refilter = false) {
    list.inert = !answer;
    if (answer !== suggestedFor) suggest(model, review, answer);
    if (!answer || !review.sheet || (!refilter && answer === last.answer && review.answers === last.answers)) return;
    last = { model, review, answer, answers: review.answers };
    if (built !== model) build(model);
    const moves = new Map(answer.propagated.filter(isVisible).map((move) => [move.name, move]));
    const strongest = Math.max(1e-6, ...answer.concepts.map(({ contribution }) => Math.abs(contribution)));
    const [checks, conflicts] = [model.checks(review.answers), review.sheet.conflicts];
    for (const row of rows) {
      const { name, index, topic } = row.concept;
      const [reading, move] = [answer.concepts[index], moves.get(name)];
      const check = { value: checks.get(name), own: review.sheet.isOwn(topic), contested: conflicts.includes(topic) };
      row.show(reading, check, move, strongest);
      // A row that is being worked on doesn't vanish from under the hand.
      const wanted = FILTERS[show.value](reading, move) || row.element.contains(document.activeElement);
      row.element.hidden = !(wanted && matches(name, search.value));
    }
    byId("no-concepts").hidden = visible().length > 0;
    if (!stop?.isConnected || stop.closest("[hidden]")) setStop(visible()[0]?.buttons[0]);
  }

  function suggest(model, review, answer) {
    suggestedFor = answer;
    const chip = ({ name, concepts }) =>
      html("button", { class: "chip small clipped", title: name, onclick: () => reveal(concepts) }, model.title(name));
    const chips = (answer?.suggestions ?? []).filter(({ worthwhile }) => worthwhile).map(chip);
    const wereAsked = answer && answer !== review.first;
    const lead = chips.length > 0 ? "Check next" : wereAsked ? "No further check is worth making." : "";
    byId("suggestions").replaceChildren(html("span", { class: "quiet" }, lead), ...chips);
  }

  /** Bring some concepts into view, and put the focus on the likeliest of them. */
  function reveal(names) {
    const wanted = rows.filter((row) => names.includes(row.concept.name));
    if (wanted.some((row) => row.element.hidden)) {
      [search.value, show.value] = ["", "all"];
      render(last, true);
    }
    const probability = (row) => last.answer.concepts[row.concept.index].probability;
    const likeliest = wanted.reduce((best, row) => (probability(row) > probability(best) ? row : best));
    likeliest.element.scrollIntoView({ block: "center" });
    likeliest.buttons[0].focus({ preventScroll: true, focusVisible: true });
    for (const row of wanted)
      row.element.animate({ backgroundColor: ["var(--accent-wash)", "transparent"] }, 1500);
  }

  const visible = () => rows.filter((row) => !row.element.hidden);

  function setStop(button) {
    if (stop) stop.tabIndex = -1;
    if (button) button.tabIndex = 0;
    stop = button;
  }

  list.addEventListener("focusin", (event) => event.target.matches("button") && setStop(event.target));
  for (const act of ["focusin", "click"]) {
    list.addEventListener(act, ({ target }) => {
      const { concept } = rows.find((row) => row.element.contains(target)) ?? {};
      if (concept) session.focusOn(concept.group?.name ?? concept.name);
    });
  }
  list.onkeydown = (event) => {
    const shown = visible();
    const at = shown.findIndex((row) => row.element.contains(event.target));
    if (at < 0 || event.ctrlKey || event.metaKey || event.altKey) return;
    const [yes, no] = shown[at].buttons;
    const rowAt = { arrowdown: at + 1, arrowup: at - 1, home: 0, end: shown.length - 1 };
    const key = event.key.toLowerCase();
    const target = { arrowleft: yes, arrowright: no, y: yes, n: no }[key] ?? shown[rowAt[key]]?.buttons[0];
    if (!target) return;
    event.preventDefault();
    target.focus();
    if (key === "y" || key === "n") target.click();
  };
  search.oninput = show.onchange = () => render(last, true);
  search.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== "ArrowDown") return;
    event.preventDefault();
    visible()[0]?.buttons[0].focus();
  };

  return { render, reveal };
}

function section(model, question, members) {
  const elements = members.map((row) => row.element);
  if (question.lone) return html("section", { class: "lone" }, ...elements);
  const heading = html("h3", { title: question.name }, model.title(question.name), html("small", { class: "quiet" }, question.exclusive ? "one of" : "any of"));
  return html("section", { role: "group", "aria-label": question.name }, heading, ...elements);
}
