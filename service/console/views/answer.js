// The image, and the classes that the model gives it.

import { byId, html, setText, showText } from "../elements.js";
import { count, listOf, novelty, percent } from "../format.js";

const REASONS = new Map([
  ["novel", "unlike the training images"],
  ["low_confidence", "low confidence"],
  ["uncalibrated", "this class is known only by its description"],
  ["disputed", "the model doubts a check"],
]);
const RULES = 3;
const STATUSES = { decided: "Decided", conflict: "Reviewers disagree", dismissed: "Dismissed" };

export function answerView(session) {
  const [image, echo] = [byId("image"), byId("image-echo")];
  let views;
  image.onload = image.onerror = () => session.changed();
  image.onclick = echo.onclick = () =>
    document.fullscreenElement ? document.exitFullscreen() : byId("frame").requestFullscreen?.();
  byId("try-again").onclick = () => {
    image.removeAttribute("src");
    session.refresh();
  };
  byId("dismiss").onclick = (event) => event.detail < 2 && session.dismiss();
  byId("at-word").onclick = () => session.toggleTrust();

  return ({ model, review, answer }) => {
    if (!review) return;
    for (const each of [image, echo]) {
      if (!review.url) each.removeAttribute("src");
      else if (each.getAttribute("src") !== review.url) each.src = review.url;
    }
    const isLoaded = Boolean(review.url) && image.complete;
    const isShown = isLoaded && image.naturalWidth > 0;
    const error = review.error ?? (isLoaded && !isShown ? "The image can’t be shown." : null);
    // Until the next image has come, a browser goes on showing the last.
    image.hidden = echo.hidden = !isShown;
    byId("no-image").hidden = isShown;
    setText(byId("no-image"), error ? "The file can’t be shown." : "");
    review.seen = isShown && Boolean(answer);

    if (review.views !== views) byId("views").replaceChildren(...(review.views ?? []).map(viewFigure));
    views = review.views;
    byId("views").hidden = !views?.length;

    const link = byId("file");
    setText(link, review.path);
    // A job's image is a file already.
    if (session.job) link.title = review.path;
    else Object.assign(link, { href: review.original, download: review.path.split("/").at(-1) });
    byId("replaced").hidden = !review.first?.replaced;
    byId("blank").hidden = !answer?.blank;
    byId("failure").hidden = !(error || review.dismissed) || Boolean(review.sheet?.failure); // The banner tells of those.
    setText(byId("failure").querySelector("span"), error ?? "");
    byId("dismiss").hidden = isShown && Boolean(answer) && !review.dismissed;
    setText(byId("dismiss"), review.dismissed ? "Take it up again" : "Dismiss, next");

    const label = answer && model.classTitle(answer.label);
    const wait = session.lacksRegion(review) ? "Choose a region" : "Predicting…";
    setText(byId("label"), label ?? (review.error ? "No answer" : wait));
    setText(byId("confidence"), answer ? percent(answer.confidence) : "");
    setText(byId("answer-echo"), answer ? `${percent(answer.confidence)} ${label}` : "");
    const isCorrected = answer?.concepts.some(({ overridden }) => overridden);
    setText(byId("earlier"), isCorrected ? earlier(model, review.first, answer) : "");
    const likeliest = answer?.by_rule && model.classTitle(answer.classes[0].name);
    showText(byId("by-rule"), likeliest && `The model leans towards this class, so as to miss less of it. ${likeliest} is likelier.`);
    showText(byId("rules"), answer?.rules.slice(0, RULES).map((rule) => ruleText(model, rule)).join(" "));
    showFlag(review, answer);
    showDoubt(model, review, isCorrected || review.trust ? answer : null);
    showText(byId("trusted"), isCorrected && !review.trust && answer.trust < 1 && trusted(model, answer));
    byId("classes").replaceChildren(...(answer?.classes ?? []).map((each) => classRow(model, each)));
  };
}

/** A model that was never calibrated has no novelty and marks little, which is no assurance. */
function showFlag({ status, row }, answer) {
  const reason = answer && (REASONS.get(answer.review_reason) ?? answer.review_reason);
  const isCalibrated = Boolean(answer) && answer.novelty !== null;
  const models = answer?.needs_review ? `Needs review: ${reason}` : isCalibrated ? "No review needed" : "";
  const text = STATUSES[status] ?? (row?.in_doubt ? `In doubt: ${row.in_doubt}` : models);
  if (answer || text) byId("triage").hidden = !text;
  byId("flag").className = status === "conflict" || (status === "open" && (row?.in_doubt || answer?.needs_review)) ? "raised" : "";
  setText(byId("flag"), text);
  setText(byId("novelty"), isCalibrated ? novelty(answer.novelty) : "");
}

/** The model may weigh a check and find it wrong, but never without saying so. */
function showDoubt(model, { trust }, answer) {
  const disputed = (answer?.concepts ?? []).filter((concept) => concept.disputed);
  const topics = [...new Set(disputed.map(({ name }) => model.title(model.concepts.get(name).topic)))];
  const other = answer?.label_if_trusted;
  byId("doubt").hidden = !answer || !(trust || other || topics.length > 0);
  const doubted = topics.length > 0 ? `The model doubts the check of ${listOf(topics)}. ` : "";
  setText(byId("doubted"), trust ? "The checks are taken at your word." : doubted);
  setText(byId("if-trusted"), other ? `At your word, it is ${model.classTitle(other)}.` : "");
  setText(byId("if-trusted-echo"), other ? `At your word: ${model.classTitle(other)}` : "");
  setText(byId("at-word"), trust ? "Let the model weigh them" : "Take me at my word");
}

/** How far the checks are believed, and why. */
function trusted(model, { trust, reviewer }) {
  const weighed = `These checks are weighed as ${percent(trust)} reliable.`;
  if (!reviewer?.checked) return `${weighed} ${reviewer ? `As a new reviewer, you start from ${percent(reviewer.reliability)}.` : ""}`;
  const { reliability, checked, doubted, weakest } = reviewer;
  const record = `of your ${count(checked, "check")} that could be confirmed, ${doubted ? `about ${doubted}` : "none"} seemed to be guesses`;
  const less = Object.entries(weakest).map(([name, share]) => `${model.title(name)} (${percent(share)})`);
  return `${weighed} You start from ${percent(reliability)}: ${record}.${less.length ? ` It is less for ${listOf(less)}.` : ""}`;
}

function viewFigure({ path, url }) {
  const picture = html("a", { href: url, target: "_blank" }, html("img", { src: url, alt: path }));
  return html("figure", {}, picture, html("figcaption", { class: "quiet clipped" }, `Also of this case: ${path}`));
}

function ruleText(model, { concept, rule, class: about }) {
  const verb = { required: "is required by", ignored: about ? "is ignored for" : "is ignored" }[rule] ?? rule;
  return `Rule: ${model.title(concept)} ${verb}${about ? ` ${model.classTitle(about)}` : ""}.`;
}

function earlier(model, { label, confidence }, answer) {
  const other = label === answer.label ? "" : `${model.classTitle(label)}, `;
  return `before the checks: ${other}${percent(confidence)}`;
}

function classRow(model, { name, probability }) {
  const share = html("span", { class: "number" }, percent(probability));
  const title = html("span", { class: "name clipped" }, model.classTitle(name));
  return html("li", { "--share": probability, title: name }, title, share);
}
