// What the reviewer says of one subject, beside what others have said. Copies of a file share one sheet.
// Topics, their values and settling are those of service/feedback/case.py, which works out where they stand.

export const CLASS = "(class)";
/** Before a question's name, the topic of where the reviewer sees it. */
export const POINT = "(point) ";
/** The topic of how far the reviewer wants their checks believed. */
export const TRUST = "(trust)";
/** The class of an image that is none of the model's. */
export const NO_CLASS = false;

const NOTHING = { revision: 0, topics: {}, settles: {}, blank: [] };

export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
export const isPersonal = (topic) => topic === TRUST || topic.startsWith(POINT);
export const randomKey = () => [...crypto.getRandomValues(new Uint32Array(4))].map((n) => n.toString(16).padStart(8, 0)).join("");

export class Sheet {
  /** The `Reading` for which the service's standing was last read. */
  readFor = null;
  /** Whether it should be read again. */
  stale = true;
  /** The request under way, so that none overtakes another. */
  busy = null;
  /** The edits that the service hasn't acknowledged, the oldest first. Without a store, that is all of them. */
  outbox = [];
  /** A job's own overrides, by topic. They are on show where nobody has answered, and are never saved. */
  offered = new Map();
  /** Why the first of those could not be saved. */
  failure = null;
  /** Whether the service has acknowledged any edit. */
  hasSaved = false;
  #session;
  #standing = NOTHING;
  #opinions = new Map();
  #history = [];

  constructor(session, sha256, region) {
    [this.#session, this.sha256, this.region] = [session, sha256, region];
  }

  /** By topic, the reviewer's own answer, or else the one on which others agree. */
  get shown() {
    const answers = new Map(this.offered);
    for (const topic of this.#topics()) {
      const standing = this.opinions(topic).filter(({ overruled }) => !overruled);
      const chosen = standing.find(({ own }) => own) ?? (this.#isContested(topic) ? null : standing[0]);
      if (chosen) answers.set(topic, chosen.value);
      else if (this.opinions(topic).length > 0) answers.delete(topic);
    }
    return answers;
  }

  /** What goes into a table: only what a person said, and nothing that is contested. */
  get consensus() {
    const isSaid = (topic) => topic !== TRUST && this.opinions(topic).length > 0 && !this.#isContested(topic);
    return new Map([...this.shown].filter(([topic]) => isSaid(topic)));
  }

  get conflicts() {
    return this.#topics().filter((topic) => this.#isContested(topic));
  }

  /** The topics on which reviewers have said different things, settled or not. */
  get differences() {
    return this.#topics().filter((topic) => {
      const opinions = this.opinions(topic);
      return this.#isContested(topic) || opinions.some(({ value, overruled }) => overruled || !same(value, opinions[0].value));
    });
  }

  /** By name, each other reviewer's answers. */
  get others() {
    const others = new Map();
    for (const topic of this.#topics()) {
      for (const { reviewer, value, own } of this.opinions(topic)) {
        if (!own) others.set(reviewer, (others.get(reviewer) ?? new Map()).set(topic, value));
      }
    }
    return others;
  }

  get canUndo() {
    return this.#history.length > 0 && this.#reading.is(this.#history.at(-1).who);
  }

  get canReset() {
    return this.#ownTopics().length > 0;
  }

  /** The store's, but for the reviewer's own, which is as it stands here. */
  opinions(topic) {
    const hidden = this.#reading.blind || isPersonal(topic);
    const others = hidden ? [] : (this.#opinions.get(topic) ?? []).filter((each) => !this.#isMine(each));
    const own = this.#own(topic);
    return own ? [{ ...own, own: true }, ...others] : others;
  }

  isOwn(topic) {
    return this.#own(topic)?.overruled === false;
  }

  /** Whether someone has settled it on no answer. */
  isBlank(topic) {
    return !this.#reading.blind && this.#standing.blank.includes(topic);
  }

  /** Answer a topic, or with `undefined` take the answer back. An answer that was overruled can be given again. */
  say(topic, value) {
    const isNew = value === undefined ? this.#own(topic) : !this.isOwn(topic) || !same(this.#own(topic).value, value);
    if (isNew) this.#edit("answer", [[topic, value]]);
  }

  /** Say that a concept is present or absent. Saying the same again takes it back. */
  toggle({ topic, group, value: chosen }, present) {
    const value = group?.exclusive ? chosen : Number(present);
    this.say(topic, this.isOwn(topic) && same(this.#own(topic).value, value) ? undefined : value);
  }

  /** Overrule the answers to a topic that are on show, with `value` or with none. */
  settle(topic, value) {
    this.#edit("settlement", [[topic, value]]);
  }

  reset() {
    if (this.canReset) this.#edit("answer", this.#ownTopics().map((topic) => [topic, undefined]));
  }

  undo() {
    if (!this.canUndo) return;
    const { annotations, before } = this.#history.pop();
    const undone = annotations.map(({ key, topic }) => ({ key: randomKey(), kind: "undo", topic, value: key }));
    this.#send(undone, before);
  }

  /** Tell the store of a row whose picture was decided under another name. */
  touch() {
    this.#send([], new Map());
  }

  /** Take in what `/decisions` says for `reading`. */
  read(standing, reading) {
    [this.#standing, this.readFor, this.stale] = [standing, reading, false];
    this.#opinions = new Map(Object.entries(standing.topics));
  }

  get #reading() {
    return this.#session.reading;
  }

  /** Another tab may have given an unnamed browser its name, which the service then tells. */
  #isMine({ reviewer }) {
    return this.#reading.is(reviewer) || (this.readFor?.who === this.#reading.who && reviewer === this.#standing.reviewer);
  }

  #edit(kind, answers) {
    const seen = this.readFor?.blind || this.#reading.blind ? 0 : this.#standing.revision;
    const annotations = answers.map(([topic, value]) => ({ key: randomKey(), kind, topic, value: value ?? null, seen }));
    const before = new Map(answers.map(([topic]) => [topic, this.#own(topic)]));
    this.#history.push({ who: this.#reading.who, annotations, before });
    const opinion = (value) => (value === undefined ? null : { value, overruled: false });
    this.#send(annotations, new Map(answers.map(([topic, value]) => [topic, opinion(value)])));
  }

  /** `own` is the reviewer's opinion on each topic until the service says otherwise. */
  #send(annotations, own) {
    const review = this.#session.selected;
    this.outbox.push({ who: this.#reading.who, annotations, own, review, state: review.first.state, region: this.region });
  }

  #own(topic) {
    const edit = this.outbox.findLast(({ who, own }) => this.#reading.is(who) && own.has(topic));
    if (edit) return edit.own.get(topic);
    return this.#opinions.get(topic)?.find((each) => this.#isMine(each)) ?? null;
  }

  #ownTopics() {
    const settled = this.readFor?.who === this.#reading.who ? Object.keys(this.#standing.settles) : [];
    return [...new Set([...this.#topics().filter((topic) => this.#own(topic)), ...settled])];
  }

  #topics() {
    return [...new Set([...this.#opinions.keys(), ...this.outbox.flatMap(({ own }) => [...own.keys()])])];
  }

  #isContested(topic) {
    const standing = this.opinions(topic).filter(({ overruled }) => !overruled);
    if (this.isBlank(topic)) return standing.length > 0;
    return standing.some(({ value }) => !same(value, standing[0].value));
  }
}
