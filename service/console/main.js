// Wires the session to the page.

import { Api } from "./api.js";
import { offerDownload } from "./download.js";
import { listenForFiles } from "./files.js";
import { listenForKeys } from "./keyboard.js";
import { Session } from "./session.js";
import { answerView } from "./views/answer.js";
import { conceptsView } from "./views/concepts.js";
import { frameView } from "./views/frame.js";
import { graphView } from "./views/graph.js";
import { askKey } from "./views/key_dialog.js";
import { othersView } from "./views/others.js";
import { placesView } from "./views/places.js";
import { queueView } from "./views/queue.js";
import { reasonsView } from "./views/reasons.js";
import { regionView } from "./views/region.js";
import { savingView } from "./views/saving.js";
import { similarView } from "./views/similar.js";
import { truthView } from "./views/truth.js";

const api = new Api(askKey);
const session = new Session(api);
const concepts = conceptsView(session);
const views = [
  frameView(session),
  savingView(session),
  queueView(session),
  answerView(session),
  placesView(session),
  regionView(session),
  reasonsView(session, concepts.reveal),
  similarView(session, api),
  truthView(session),
  othersView(session),
  concepts.render,
  graphView(session, concepts.reveal),
];

let frame = null;
session.addEventListener("change", () => {
  frame ??= requestAnimationFrame(() => {
    frame = null;
    const { model, selected: review } = session;
    // Just after the model was replaced, an old answer's concepts are not the new model's.
    const answer = model && review?.answer?.model_id === model.id ? review.answer : null;
    for (const render of views) render({ model, review, answer });
  });
});

listenForFiles(() => session.model?.description.image_suffixes ?? [], (files) => {
  if (session.job) session.notify("This console shows only the job’s images. For others, run gcbm serve.");
  else if (files.length === 0) session.notify("That folder holds no images.");
  else session.uploads.add(files);
});
listenForKeys(session);
offerDownload(session, api);
session.start();
