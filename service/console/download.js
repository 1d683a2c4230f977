// Saving the corrections, and not losing them.

import { byId, html } from "./elements.js";
import { count } from "./format.js";
import { correctionsCsv, labelOf } from "./table.js";

export function offerDownload(session) {
  byId("download").onclick = async () => {
    const reviews = session.uploads.listed.filter((review) => review.touched);
    for (const review of reviews) if (review.trueClass === null) await session.update(review);
    const url = URL.createObjectURL(new Blob([correctionsCsv(session.model, reviews)], { type: "text/csv" }));
    html("a", { href: url, download: "corrections.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
    session.editedSinceDownload = false;
    session.notify(summary(reviews, session.model));
  };
  addEventListener("beforeunload", (event) => {
    const touched = session.uploads.reviews.some((review) => review.touched);
    if (touched && session.editedSinceDownload && !session.saves) event.preventDefault();
  });
}

function summary(reviews, model) {
  const assumed = reviews.filter((review) => review.trueClass === null && labelOf(review, model)).length;
  const blank = reviews.filter((review) => !labelOf(review, model)).length;
  return [
    `corrections.csv has ${count(reviews.length, "row")}.`,
    assumed ? `In ${assumed}, you gave no class, so the label is the corrected answer.` : "",
    blank ? `In ${blank}, the label is blank: train with --skip-bad to leave such rows out.` : "",
  ].join(" ");
}
