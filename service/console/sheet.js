// What the reviewer says of one image, beside what others have said. Copies of a file share one sheet.
// Topics, their values and settling are those of service/feedback/case.py.

export const CLASS = "(class)";
/** Before a question's name, the topic of where the reviewer sees it. */
export const POINT = "(point) ";
/** The class of an image that is none of the model's. */
export const NO_CLASS = false;

const BLANK = { answers: new Map(), settles: new Map() };

export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

export class Sheet {
  /** The reviewer, and whether blind, for whom the service's decisions were last read. */
  reading = null;
  /** Whether they should be read again. */
  stale = true;
  /** The request under way, so that none overtakes another. */
  busy = null;
  /** Of the reviewer's own latest decision in the store. */
  ownRevision = 0;
  /** The decision that was last sent. If no reply came, the store may have it or not. */
  sent = null;
  /** How often edits from another tab have been taken in. */
  merges = 0;
  #stored = BLANK;
  #history = [BLANK];
  #revision = 0;
  #opinions = new Map();
  #shown = null;

  constructor(sha256) {
    this.sha256 = sha256;
  }

  /** The reviewer's own `answers`, by topic, and what they `settles`. An edit replaces it. */
  get decision() {
    return this.#history.at(-1);
  }

  /** By topic, the reviewer's own answer, or else the one on which others agree. */
  get shown() {
    if (this.#shown?.of !== this.decision) {
      const answers = new Map(this.decision.offered);
      for (const topic of this.#topics()) {
        const standing = this.opinions(topic).filter(({ overruled }) => !overruled);
        const chosen = standing.find(({ own }) => own) ?? (this.#isContested(topic) ? null : standing[0]);
        if (chosen) answers.set(topic, chosen.value);
      }
      this.#shown = { of: this.decision, answers };
    }
    return this.#shown.answers;
  }

  /** What goes into a table: only what a person said, and nothing that is contested. */
  get consensus() {
    const topics = this.#topics();
    return new Map([...this.shown].filter(([topic]) => topics.includes(topic) && !this.#isContested(topic)));
  }

  get conflicts() {
    return this.#topics().filter((topic) => this.#isContested(topic));
  }

  /** The topics on which reviewers have said different things, settled or not. */
  get differences() {
    return this.#topics().filter((topic) => {
      const opinions = this.opinions(topic);
      return opinions.some(({ value, overruled }) => overruled || !same(value, opinions[0].value));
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
    return this.#history.length > 1;
  }

  get canReset() {
    return this.#own.size + this.decision.settles.size > 0;
  }

  /** The store's, but for the reviewer's own, which is as it stands here. */
  opinions(topic) {
    const stored = this.#opinions.get(topic) ?? [];
    const others = stored.filter(({ own }) => !own);
    if (!this.decision.answers.has(topic)) return others;
    const isEdited = differs(this.decision, this.#stored, topic);
    const overruled = !isEdited && stored.some((each) => each.own && each.overruled);
    return [{ value: this.decision.answers.get(topic), own: true, overruled }, ...others];
  }

  isOwn(topic) {
    return this.#own.has(topic) && !this.opinions(topic)[0]?.overruled;
  }

  /** Start an untouched sheet from `answers`. They become the reviewer's only with the first edit. */
  offer(answers) {
    if (this.decision === BLANK && this.#opinions.size === 0 && answers.size > 0) {
      this.#history = [{ ...BLANK, offered: answers }];
    }
  }

  /** Answer a topic, or with `undefined` take the answer back. */
  say(topic, value) {
    if (same(this.#own.get(topic), value)) return;
    this.#history.push({ answers: put(this.#own, topic, value), settles: this.decision.settles });
  }

  /** Say that a concept is present or absent. Saying the same again takes it back. */
  toggle({ topic, group, value: chosen }, present) {
    const value = group?.exclusive ? chosen : Number(present);
    this.say(topic, this.isOwn(topic) && same(this.#own.get(topic), value) ? undefined : value);
  }

  /** Overrule the answers to a topic that are on show, with `value` or with none. */
  settle(topic, value) {
    const settles = put(this.decision.settles, topic, this.#revision);
    this.#history.push({ answers: put(this.#own, topic, value), settles });
  }

  reset() {
    if (this.canReset) this.#history.push({ ...BLANK });
  }

  undo() {
    if (this.canUndo) this.#history.pop();
  }

  discardEdits() {
    this.#history = [this.#stored];
  }

  wasStored(decision, revision) {
    [this.#stored, this.ownRevision, this.sent, this.stale] = [decision, revision, null, true];
  }

  /**
   * Take in what `/decisions` says. If the reviewer has decided elsewhere meanwhile, this page's unsaved edits
   * go on top of that, and the result is the topics on which they clash with it, and so were left out.
   */
  read(standing, reading) {
    const isFresh = this.reading?.reviewer !== reading.reviewer;
    const flagged = (opinion) => ({ ...opinion, own: (opinion.reviewer ?? "") === reading.reviewer });
    const topics = Object.entries(standing.topics).map(([topic, each]) => [topic, each.map(flagged)]);
    const own = topics.flatMap(([topic, each]) => each.filter(({ own }) => own).map(({ value }) => [topic, value]));
    const stored = { answers: new Map(own), settles: new Map(Object.entries(standing.settles)) };
    [this.#opinions, this.#revision, this.#shown] = [new Map(topics), standing.revision, null];
    [this.reading, this.stale] = [reading, false];
    if (!isFresh && standing.own_revision === this.ownRevision) return null;

    const [mine, base] = [this.decision, this.#stored];
    const isOurs = !isFresh && [this.sent, base].some((each) => each && changes(each, stored).length === 0);
    [this.#stored, this.ownRevision, this.sent] = [stored, standing.own_revision, null];
    if (isOurs) return null;
    this.#history = [this.ownRevision > 0 ? stored : BLANK];
    if (isFresh) return null;
    this.merges += 1;
    const edited = changes(mine, base).filter((topic) => differs(mine, stored, topic));
    const clashes = edited.filter((topic) => differs(stored, base, topic));
    for (const topic of edited.filter((topic) => !clashes.includes(topic))) {
      const take = (part) => put(this.decision[part], topic, mine[part].get(topic));
      this.#history.push({ answers: take("answers"), settles: take("settles") });
    }
    return clashes;
  }

  get #own() {
    return this.decision.offered ?? this.decision.answers;
  }

  #topics() {
    return [...new Set([...this.#opinions.keys(), ...this.decision.answers.keys()])];
  }

  #isContested(topic) {
    const standing = this.opinions(topic).filter(({ overruled }) => !overruled);
    return standing.some(({ value }) => !same(value, standing[0].value));
  }
}

function put(map, key, value) {
  const copy = new Map(map).set(key, value);
  if (value === undefined) copy.delete(key);
  return copy;
}

function differs(a, b, topic) {
  return !same(a.answers.get(topic), b.answers.get(topic)) || a.settles.get(topic) !== b.settles.get(topic);
}

function changes(a, b) {
  const topics = [a, b].flatMap(({ answers, settles }) => [...answers.keys(), ...settles.keys()]);
  return [...new Set(topics)].filter((topic) => differs(a, b, topic));
}
