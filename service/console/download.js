// Saving the corrections, and not losing them.

import { byId, html } from "./elements.js";
import { count } from "./format.js";
import { NO_CLASS } from "./review.js";
import { correctionsCsv, hasRow, labelOf } from "./table.js";

export function offerDownload(session) {
  byId("download").onclick = async () => {
    const touched = session.uploads.listed.filter((review) => review.touched);
    for (const review of touched) if (review.trueClass === null) await session.update(review);
    const reviews = touched.filter((review) => hasRow(review, session.model));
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
  const none = reviews.filter((review) => review.trueClass === NO_CLASS).length;
  return [
    `corrections.csv has ${count(reviews.length, "row")}.`,
    assumed ? `In ${assumed}, you gave no class, so the label is the corrected answer.` : "",
    none ? `In ${none}, the image is of none of the classes, so gcbm train --add leaves it out.` : "",
  ].join(" ");
}
