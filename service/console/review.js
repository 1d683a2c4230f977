// One row of the list: an image, what the model says of it, and the sheet of what people say.

import { CLASS, TRUST } from "./sheet.js";

const NOTHING = new Map();

export class Review {
  /** The prediction without overrides. Its `state` answers every correction. */
  first = null;
  /** The box that a person gave an upload, in fractions of its sides, and the one that `first` is for. */
  region = null;
  firstRegion = null;
  /** The prediction under the checks, and the question that it answers. */
  answer = null;
  answered = null;
  /** The reviewer by whose record it was weighed. */
  answeredAs = null;
  error = null;
  /** A prediction that has each question's map, once that is known. */
  located = null;
  /** Null until the service has told the image's hash. */
  sheet = null;
  /** Addresses of the image as the model decodes it. */
  url = null;
  thumbnail = null;
  /** The address of an uploaded file as it is, and its hash. */
  original = null;
  sha256 = null;
  /** Whether the image and its answer have been on the screen since it was selected. */
  seen = false;
  dismissed = false;
  /** A batch job's row, which the list shows until there is an answer. */
  row = null;

  constructor(path) {
    this.path = path;
  }

  /** By topic, the answers on show. */
  get answers() {
    return this.sheet?.shown ?? NOTHING;
  }

  /** A class's name, `NO_CLASS`, or null if nobody has said. */
  get trueClass() {
    return this.answers.get(CLASS) ?? null;
  }

  /** 1 if the reviewer is to be taken at their word, and otherwise null, for the model's default. */
  get trust() {
    return this.answers.get(TRUST) ?? null;
  }

  /** Whether its class needs no more work: someone gave one, or settled on none. */
  get hasClass() {
    return this.trueClass !== null || Boolean(this.sheet?.isBlank(CLASS));
  }

  /** "open", "conflict", "decided" or "dismissed". */
  get status() {
    const known = this.sheet?.conflicts.length ? "conflict" : this.hasClass ? "decided" : "open";
    const status = this.sheet ? known : (this.row?.status ?? "open");
    return this.dismissed && status !== "decided" ? "dismissed" : status === "dismissed" ? "open" : status;
  }

  get isDone() {
    return ["decided", "dismissed"].includes(this.status);
  }

  /** What to ask `/intervene`, besides the state. */
  question(model) {
    return { overrides: model.overrides(this.answers), ...(this.trust && { trust: this.trust }) };
  }

  /** Whether `answer` is that of `model` for the region and the checks as they stand. */
  isAnsweredBy(model) {
    if (this.firstRegion !== this.region) return false;
    return this.answer?.model_id === model.id && this.answered === JSON.stringify(this.question(model));
  }

  /** The file is no longer the one that was shown, or can't be read. */
  forget() {
    Object.assign(this, { first: null, answer: null, located: null, sheet: null, url: null, seen: false });
  }
}
