// The image under review, kept in step with the service. Views listen for "change" and "notice".

import { ApiError } from "./api.js";
import { count, listOf } from "./format.js";
import { Job } from "./job.js";
import { Model } from "./model.js";
import { recallReading } from "./reading.js";
import { CLASS, Sheet } from "./sheet.js";
import { Uploads } from "./uploads.js";

const SUGGESTIONS = 3;
const MODEL_CHANGES = 4; // Replicas in the midst of a roll-out may answer by turns.

export class Session extends EventTarget {
  /** Whether it is known yet where the images come from. */
  started = false;
  model = null;
  selected = null;
  /** The name of the question whose map lies over the image. */
  focus = null;
  /** The `reviewer`'s name, and whether they read `blind`. A change replaces it. */
  reading = null;
  editedSinceDownload = false;
  /** Where the images come from: `uploads`, or under `gcbm review` the `job`. */
  uploads;
  job = null;
  #api;
  #sheets = new Map();
  #updates = new Map();
  /** The images that were accepted one after another, with no edit since. Undo goes back through them. */
  #accepted = [];
  #leaving = null;

  constructor(api) {
    super();
    this.#api = api;
    this.uploads = new Uploads(this, api);
  }

  /** The two have the same methods. */
  get source() {
    return this.job ?? this.uploads;
  }

  /** Whether the service keeps each edit as it is made. */
  get saves() {
    return Boolean(this.model?.description.feedback);
  }

  /** Whose record the checks are weighed by. A blind reader's would tell them when the others disagree. */
  get weighedAs() {
    return (!this.reading?.blind && this.reading?.reviewer) || null;
  }

  get unsaved() {
    return this.source.reviews.filter((review) => review.unsaved);
  }

  /** Only what is on the screen can be accepted. */
  get canAccept() {
    const review = this.selected;
    if (!review?.seen || !review.answer || this.#leaving) return false;
    return review.trueClass !== null || review.isAnsweredBy(this.model);
  }

  get canUndo() {
    return this.#accepted.length > 0 || Boolean(this.selected?.sheet?.canUndo);
  }

  async start() {
    try {
      await this.loadModel();
      const { job } = this.model.description;
      if (job) this.job = new Job(this, this.#api, job);
      await this.job?.resume();
    } catch (error) {
      this.notify(error.message);
    }
    this.started = true;
    this.changed();
  }

  sheetOf(sha256) {
    if (!this.#sheets.has(sha256)) this.#sheets.set(sha256, new Sheet(sha256));
    return this.#sheets.get(sha256);
  }

  /** `onward` is for the moves of Accept and Undo, which keep the way back. */
  select(review, onward = false) {
    this.uploads.stay();
    if (!onward) this.#accepted = [];
    if (review !== this.selected) review.seen = false;
    this.selected = review;
    return this.refresh();
  }

  /** Look again at the image on show, which others may have decided on or replaced. */
  refresh() {
    const review = this.selected;
    if (review?.sheet) review.sheet.stale = true;
    this.job?.suspect(review);
    return review && this.update(review);
  }

  /** Select the image `offset` rows further down the queue. */
  step(offset) {
    if (this.selected) this.source.step(offset);
  }

  /** Let `change` alter the selected image's sheet, and resolve once that is answered and saved. */
  async edit(change, onward = false) {
    const review = this.selected;
    const isRead = () => review?.answer && (!this.saves || review.sheet.reading === this.reading);
    if (review?.answer && !isRead()) await this.update(review); // It must go under the name on show.
    if (!isRead()) return;
    const { sheet } = review;
    const before = sheet.decision;
    change(sheet);
    if (!onward) this.#accepted = [];
    if (sheet.decision !== before) [review.unsaved, this.editedSinceDownload] = [this.saves, true];
    this.uploads.stay();
    await this.update(review);
  }

  /** Show where a question was read, or with null the plain image. */
  focusOn(name) {
    if (!this.model.description.places || name === this.focus) return;
    this.focus = name;
    this.update(this.selected);
  }

  /** Whether an upload has to wait until a person says where to look. */
  lacksRegion(review) {
    return Boolean(this.model?.takesRegion) && !this.job && !review.region;
  }

  /** Predict the image on show for this box. What was said of the image stays. */
  setRegion(box) {
    this.selected.region = box;
    this.uploads.stay();
    this.update(this.selected);
  }

  /** Have the checks taken at the reviewer's word, or weighed again. */
  toggleTrust() {
    this.selected.trust = this.selected.trust ? null : 1;
    this.update(this.selected);
  }

  /** Take the answer on show as the true class, unless one was given, and go to the next open image. */
  async accept() {
    if (!this.canAccept) return;
    const review = this.selected;
    const label = review.trueClass === null ? review.answer.label : null;
    // A copy of a decided image is done only once the store knows of its row too.
    review.unsaved ||= review.row?.status === "open";
    await this.#leave(review, label !== null, () => this.edit((sheet) => label && sheet.say(CLASS, label), true));
  }

  /** Put aside an image that can't be read, or take it up again. */
  async dismiss() {
    const review = this.selected;
    const mark = () => this.source.dismiss(review, !review.dismissed).catch((error) => this.notify(error.message));
    if (review.dismissed) await mark();
    else await this.#leave(review, false, mark, () => review.dismissed);
    this.changed();
  }

  async undo() {
    await this.#leaving;
    const { review, edited } = this.#accepted.pop() ?? { review: this.selected, edited: true };
    if (review !== this.selected) await this.source.goTo(review);
    if (review !== this.selected) return;
    if (edited) await this.edit((sheet) => sheet.undo(), true);
    else if (review.dismissed) await this.dismiss();
  }

  /** Answer and save a review as it stands. It has one request under way at most, so none overtakes another. */
  update(review) {
    if (!this.#updates.has(review)) {
      review.error = null;
      const work = this.#catchUp(review).catch((error) => {
        this.#updates.delete(review);
        review.error = error.message;
      });
      this.#updates.set(review, work.finally(() => this.changed()));
    }
    this.changed();
    return this.#updates.get(review);
  }

  notify(message) {
    this.dispatchEvent(new CustomEvent("notice", { detail: message }));
  }

  changed() {
    this.dispatchEvent(new Event("change"));
  }

  /** Go on after `finish`, unless that went wrong in a way that the reviewer must see. */
  async #leave(review, edited, finish, isFinished = () => !review.error && review.trueClass !== null) {
    if (this.#leaving) return;
    const { sheet } = review;
    const merges = sheet?.merges;
    this.#leaving = finish().then(() => {
      if (!isFinished() || sheet?.merges !== merges || review !== this.selected) return;
      this.#accepted.push({ review, edited });
      return this.source.nextOpen(review);
    });
    await this.#leaving.finally(() => (this.#leaving = null));
    this.changed();
  }

  async #catchUp(review) {
    await (this.model || this.loadModel());
    for (let changes = 0, step; (step = this.#nextStep(review)); ) {
      const { region } = review;
      try {
        await step();
      } catch (error) {
        if (review.region !== region) continue; // It may have been about a box that is gone.
        if (error.code !== "model_mismatch" || ++changes > MODEL_CHANGES) throw error;
        await this.loadModel();
      }
      this.changed();
    }
    this.#updates.delete(review); // At once, or an edit made just now would wait for a round that is over.
  }

  #nextStep(review) {
    const { sheet } = review;
    const isSelected = review === this.selected;
    const lacksRegion = this.lacksRegion(review);
    if (lacksRegion || review.firstRegion !== review.region) review.first = review.answer = review.located = null;
    if (!this.job && !review.sha256) return () => this.uploads.preview(review);
    const fetchImage = isSelected && !review.url ? () => this.uploads.fetchImage(review) : null;
    // The image comes first, since it takes the image to draw a box, or to mend one that was refused.
    if (lacksRegion || (review.region && fetchImage)) return fetchImage;
    if (review.first?.model_id !== this.model.id || this.job?.isSuspect(review)) return () => this.#open(review);
    if (sheet.busy) return () => sheet.busy;
    const isOthers = sheet.reading !== this.reading && !review.unsaved;
    if (this.saves && (sheet.stale || isOthers)) return () => this.#alone(sheet, this.#read(review));
    // Suggestions cost a pass of the head for each concept, so only the image on show gets them.
    const lacksSuggestions = isSelected && (review.answer === review.first || review.answeredAs !== this.weighedAs);
    if (!review.isAnsweredBy(this.model) || lacksSuggestions) return () => this.#intervene(review);
    if (review.unsaved) return () => this.#alone(sheet, this.#save(review));
    if (fetchImage) return fetchImage;
    if (isSelected && this.focus && !review.located) return async () => (review.located = await this.job.locate(review));
    return null;
  }

  #alone(sheet, request) {
    sheet.busy = request.catch(() => {}).then(() => (sheet.busy = null));
    return request;
  }

  async #open(review) {
    const [{ model }, { region }] = [this, review];
    const { first, sha256 } = await this.source.open(review);
    if (first.model_id !== model.id) throw new ApiError("model_mismatch", "The model keeps changing.");
    if (review.first?.model_id !== model.id) review.answer = null;
    Object.assign(review, { first, firstRegion: region, sheet: this.sheetOf(sha256) }, first.window && { located: first });
  }

  async #intervene(review) {
    const question = review.question(this.model);
    const reviewer = this.weighedAs;
    const isPlain = Object.keys(question.overrides).length === 0 && review !== this.selected;
    const fields = { ...question, state: review.first.state, suggest: SUGGESTIONS, versus: true, reviewer };
    const answer = isPlain ? review.first : await this.#api.post("intervene", fields);
    Object.assign(review, { answer, answered: JSON.stringify(question), answeredAs: reviewer });
  }

  async #read(review) {
    const { sheet } = review;
    // An edit is saved under the name that was on show when it was made.
    const isEdited = this.unsaved.some((each) => each.sheet === sheet);
    const reading = (isEdited && sheet.reading) || this.reading;
    const fields = { image_sha256: sheet.sha256, reviewer: reading.reviewer || null, blind: reading.blind };
    if (sheet.reading && sheet.reading.reviewer !== reading.reviewer) review.trust = null; // It was another's word.
    const clashes = sheet.read(await this.#api.post("decisions", fields), reading);
    const scoredWith = review.first.replaced || reading.blind ? null : review.row?.overrides;
    if (scoredWith) sheet.offer(this.model.answers(JSON.parse(scoredWith)));
    if (!clashes) return;
    const titles = listOf(clashes.map((topic) => this.model.title(topic)));
    const lost = clashes.length ? ` Your edit here of ${titles} was not saved, as that gives another answer.` : "";
    this.notify(`${review.path} was also edited under your name in another tab. Both are now on show.${lost}`);
  }

  async #save(review) {
    const { sheet } = review;
    const decision = (sheet.sent = sheet.decision);
    try {
      const { revision } = await this.source.save(review, {
        ...this.model.remark(decision.answers),
        settles: Object.fromEntries(decision.settles),
        based_on: sheet.ownRevision,
        reviewer: sheet.reading.reviewer || null,
      });
      sheet.wasStored(decision, revision);
      review.unsaved = sheet.decision !== decision;
    } catch (error) {
      sheet.stale = true; // If no reply came, the store may have either the old decision or the new.
      if (error.code === "image_changed") {
        sheet.discardEdits();
        review.forget();
        this.notify(error.message);
      } else if (error.code !== "stale_decision") {
        throw error;
      }
    }
  }

  async loadModel() {
    const description = await this.#api.get("model");
    if (description.model_id === this.model?.id) return;
    if (this.job) throw new ApiError("not_found", "This page is of another review. Load it again.");
    const earlier = this.model;
    [this.model, this.focus] = [new Model(description), null];
    this.reading ??= recallReading(description.job);
    if (earlier) {
      const checked = new Set(this.uploads.reviews.flatMap(({ answers }) => [...earlier.checks(answers).keys()]));
      const lost = [...checked].filter((name) => !this.model.concepts.has(name));
      const but = lost.length
        ? `, but for ${count(lost.length, "concept")} that it lacks: ${listOf(lost)}`
        : "";
      this.notify(
        `The model was replaced, so the images are predicted again. Your corrections are kept${but}.`,
      );
      this.uploads.reload();
    }
    this.changed();
  }
}
