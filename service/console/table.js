// The corrections as a training table: `path`, `label`, and a column for each concept or exclusive group.

import { NO_CLASS } from "./review.js";

const FORMULA = /^'*(?:\s*[=+\-@]|[\t\r])/; // As in gcbm_serve/tables/cells.py, which takes the guard off.
const BYTE_ORDER_MARK = "\ufeff"; // Without it, Excel doesn't read the file as UTF-8.

export function correctionsCsv(model, reviews) {
  const columns = model.questions.flatMap((question) =>
    question.exclusive ? [question.name] : question.concepts,
  );
  const rows = reviews.map((review) => {
    // Only a row that has nothing but its path says "none of the classes", as in service/feedback/table.py.
    const overrides = review.trueClass === NO_CLASS ? new Map() : model.overrides(review.checks);
    return [review.path, labelOf(review, model), ...columns.map((name) => String(overrides.get(name) ?? ""))];
  });
  const lines = [["path", "label", ...columns], ...rows].map((row) => `${row.map(cell).join(",")}\r\n`);
  return BYTE_ORDER_MARK + lines.join("");
}

/** One with nothing left to say, as when a new model lacks its concepts, must not pass for `NO_CLASS`. */
export function hasRow(review, model) {
  if (review.trueClass !== null) return true;
  return labelOf(review, model) !== "" || model.overrides(review.checks).size > 0;
}

/** The reviewer's class, or else the answer under their corrections. Blank if it is none of the classes. */
export function labelOf(review, model) {
  if (review.trueClass === NO_CLASS) return "";
  return review.trueClass ?? (review.isAnsweredBy(model) ? review.answer.label : "");
}

function cell(text) {
  const safe = FORMULA.test(text) ? `'${text}` : text;
  // A spreadsheet may split at a semicolon or a tab, and run what follows.
  return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}
