// The image under review, kept in step with the service. Views listen for "change" and "notice".

import { ApiError } from "./api.js";
import { count, listOf } from "./format.js";
import { Job } from "./job.js";
import { Model } from "./model.js";
import { Reading } from "./reading.js";
import { CLASS, Sheet, TRUST } from "./sheet.js";
import { Uploads } from "./uploads.js";

const SIMILAR = 4;
const SUGGESTIONS = 3;
const SAME_SUBJECT = 0.5; // As in gcbm_serve/records/boxes.py.
const MODEL_CHANGES = 4; // Replicas in the midst of a roll-out may answer by turns.

export class Session extends EventTarget {
  /** Whether it is known yet where the images come from. */
  started = false;
  model = null;
  selected = null;
  /** The name of the question whose map lies over the image. */
  focus = null;
  reading = null;
  editedSinceDownload = false;
  /** Where the images come from: `uploads`, or under `gcbm review` the `job`. */
  uploads;
  job = null;
  #api;
  /** By an image's hash, one for each of its regions. */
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
    return (!this.reading?.blind && this.reading?.name) || null;
  }

  /** The sheets with an edit that the service should have, and hasn't acknowledged. */
  get unsaved() {
    return this.saves ? [...this.#sheets.values()].flat().filter(({ outbox }) => outbox.length > 0) : [];
  }

  get hasSaved() {
    return [...this.#sheets.values()].flat().some(({ hasSaved }) => hasSaved);
  }

  /** Only what is on the screen can be accepted. */
  get canAccept() {
    const review = this.selected;
    if (!review?.seen || !review.answer || this.#leaving) return false;
    return review.hasClass || review.isAnsweredBy(this.model);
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

  /** Those of all the regions of an image. */
  sheetsOf(sha256) {
    return this.#sheets.get(sha256) ?? [];
  }

  /** Go on under another name, or blind. Edits that are still unsaved keep the name that they were made under. */
  readAs(name, blind) {
    this.reading = this.reading.changedTo(name, blind, this.job?.description);
    this.source.reload();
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
    this.saveAll();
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
    if (!review?.answer) return;
    const { sheet } = review;
    const before = sheet.outbox.length;
    change(sheet);
    if (!onward) this.#accepted = [];
    this.editedSinceDownload ||= sheet.outbox.length > before;
    this.uploads.stay();
    await Promise.all([this.#save(sheet), this.update(review)]);
    await this.update(review); // What others have said meanwhile may change the answer.
  }

  saveAll() {
    return Promise.all(this.unsaved.map((sheet) => this.#save(sheet)));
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

  /** Predict the image on show for this box. What was said stays, if that is mostly the same box. */
  setRegion(box) {
    this.selected.region = box;
    this.uploads.stay();
    this.update(this.selected);
  }

  /** Have the checks taken at the reviewer's word, or weighed again. */
  toggleTrust() {
    return this.edit((sheet) => sheet.say(TRUST, this.selected.trust ? undefined : 1));
  }

  /** Take the answer on show as the true class, unless one was given, and go to the next open image. */
  async accept() {
    if (!this.canAccept) return;
    const review = this.selected;
    const label = review.hasClass ? null : review.answer.label;
    // A copy of a decided image is done only once the store knows of its row too.
    const finish = (sheet) => (label ? sheet.say(CLASS, label) : review.row?.status === "open" && sheet.touch());
    await this.#leave(review, label !== null, () => this.edit(finish, true));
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

  /** Answer a review as it stands. It has one request under way at most, so none overtakes another. */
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
  async #leave(review, edited, finish, isFinished = () => !review.error && review.hasClass && !review.sheet.failure) {
    if (this.#leaving) return;
    this.#leaving = finish().then(() => {
      if (!isFinished() || review !== this.selected) return;
      this.#accepted.push({ review, edited });
      return this.source.nextOpen(review);
    });
    await this.#leaving.finally(() => (this.#leaving = null));
    this.changed();
  }

  async #catchUp(review) {
    await (this.model || this.loadModel());
    for (let changes = 0, step; (step = this.#nextStep(review)); ) {
      const [{ region }, { model }] = [review, this];
      try {
        await step();
      } catch (error) {
        if (review.region !== region) continue; // It may have been about a box that is gone.
        if (error.code === "unreachable" || ++changes > MODEL_CHANGES) throw error;
        await this.loadModel(); // A model that was replaced may refuse in any way.
        if (this.model === model && error.code !== "model_mismatch") throw error;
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
    const isUnread = sheet.stale || sheet.readFor !== this.reading;
    if (this.saves && isUnread && !sheet.failure) return () => this.#inTurn(sheet, () => this.#read(sheet));
    // Suggestions cost a pass of the head for each concept, so only the image on show gets them.
    const lacksSuggestions = isSelected && (review.answer === review.first || review.answeredAs !== this.weighedAs);
    if (!review.isAnsweredBy(this.model) || lacksSuggestions) return () => this.#intervene(review);
    if (fetchImage) return fetchImage;
    if (isSelected && this.focus && !review.located) return async () => (review.located = await this.job.locate(review));
    return null;
  }

  /** A sheet has one request under way at most, so that no older standing comes after a newer. */
  #inTurn(sheet, request) {
    const turn = Promise.resolve(sheet.busy).then(request);
    sheet.busy = turn.catch(() => {});
    return turn;
  }

  #sheetOf(sha256, region) {
    const fit = (sheet) => (region && sheet.region ? overlap(region, sheet.region) : Number(region === sheet.region));
    const [best] = this.sheetsOf(sha256).toSorted((a, b) => fit(b) - fit(a));
    if (best && fit(best) >= SAME_SUBJECT) return Object.assign(best, { region });
    this.#sheets.set(sha256, [...this.sheetsOf(sha256), new Sheet(this, sha256, region)]);
    return this.sheetsOf(sha256).at(-1);
  }

  async #open(review) {
    const [{ model }, { region }] = [this, review];
    const { first, sha256 } = await this.source.open(review);
    if (first.model_id !== model.id) throw new ApiError("model_mismatch", "The model keeps changing.");
    if (review.first?.model_id !== model.id) review.answer = null;
    const sheet = this.#sheetOf(sha256, (this.job ? first.region : model.takesRegion && region) || null);
    Object.assign(review, { first, firstRegion: region, sheet }, first.window && { located: first });
    const scoredWith = first.replaced || this.reading.blind ? null : review.row?.overrides;
    sheet.offered = model.answers(JSON.parse(scoredWith ?? "{}"));
  }

  async #intervene(review) {
    const question = review.question(this.model);
    const reviewer = this.weighedAs;
    const isPlain = Object.keys(question.overrides).length === 0 && review !== this.selected;
    const similar = this.model.description.similar ? SIMILAR : 0;
    const fields = { ...question, state: review.first.state, suggest: SUGGESTIONS, versus: true, similar, reviewer };
    const answer = isPlain ? review.first : await this.#api.post("intervene", fields);
    Object.assign(review, { answer, answered: JSON.stringify(question), answeredAs: reviewer });
  }

  async #read(sheet) {
    const { reading } = this;
    await this.#tellNames();
    const fields = { image_sha256: sheet.sha256, region: sheet.region, reviewer: reading.who, blind: reading.blind };
    sheet.read(await this.#api.post("decisions", fields), reading);
  }

  /** Send a sheet's edits in their order. Sending one twice does no harm, so a failure just leaves it waiting. */
  async #save(sheet) {
    if (!this.saves) return;
    await this.#inTurn(sheet, async () => {
      try {
        while (sheet.outbox.length > 0) await this.#send(sheet, sheet.outbox[0]);
        sheet.failure = null;
      } catch (error) {
        sheet.failure = error.message;
      }
    });
    this.changed();
  }

  async #send(sheet, { who, annotations, review, state, region }) {
    const { reading } = this;
    await this.#tellNames();
    const about = { image_sha256: sheet.sha256, region, path: review.path, state };
    const standing = await this.source.save(review, { ...about, annotations, reviewer: who, blind: reading.blind });
    sheet.outbox.shift();
    sheet.hasSaved = true;
    if (who === reading.who) sheet.read(standing, reading);
    else sheet.stale = true;
    if (review.row) review.row.status = review.status;
    if (standing.replaced && review.sheet === sheet) {
      review.forget();
      this.notify(`${review.path} was replaced while it was on show. What you said is kept for the picture that you saw.`);
    }
  }

  async #tellNames() {
    for (const claim of Reading.claims) {
      await this.#api.post("names", claim);
      Reading.claims = Reading.claims.filter(({ unnamed }) => unnamed !== claim.unnamed);
    }
  }

  async loadModel() {
    const description = await this.#api.get("model");
    if (description.model_id === this.model?.id) return;
    if (this.job) throw new ApiError("not_found", "This page is of another review. Load it again.");
    const earlier = this.model;
    [this.model, this.focus] = [new Model(description), null];
    this.reading ??= Reading.recall(description.job);
    if (earlier) {
      const checked = new Set(this.uploads.reviews.flatMap(({ answers }) => [...earlier.checks(answers).keys()]));
      const lost = [...checked].filter((name) => !this.model.concepts.has(name));
      const but = lost.length
        ? `, though it can’t use ${count(lost.length, "concept")} that it lacks: ${listOf(lost)}`
        : "";
      this.notify(
        `The model was replaced, so the images are predicted again. Your corrections are kept${but}.`,
      );
      this.uploads.reload();
    }
    this.changed();
  }
}

/** The area that two boxes both cover, as a share of what either does. */
function overlap(a, b) {
  const area = ([left, top, right, bottom]) => Math.max(right - left, 0) * Math.max(bottom - top, 0);
  const shared = area(a.map((edge, at) => (at < 2 ? Math.max : Math.min)(edge, b[at])));
  return shared / (area(a) + area(b) - shared);
}
