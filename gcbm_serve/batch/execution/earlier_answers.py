"""What people said in an earlier job: keeping it under what they say now, and never dropping it unasked."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gcbm_serve.batch.inputs.items import Item
from gcbm_serve.batch.store.folder import JobFolder, items_in, read_table
from gcbm_serve.errors import ArtifactError, OutputError, quoted
from gcbm_serve.options.runtime import ScoreOptions
from gcbm_serve.records.concepts import SEPARATOR, ConceptSchema
from gcbm_serve.system.terminal import notice

_CLASS = ""  # The topic of a decision. No concept has this name.


def overlaid(earlier: str | None, later: str | None, schema: ConceptSchema) -> dict[str, float | str]:
    """One image's `later` overrides, and those `earlier` ones whose topic they don't touch. Both are JSON."""
    old, new = json.loads(earlier or "{}"), json.loads(later or "{}")
    touched = {_topic(name, value, schema) for name, value in new.items()}
    kept: dict[str, float | str] = {}
    for name, value in old.items():
        if (topic := _topic(name, value, schema)) not in touched:
            # {"wing": "black"} must make room for {"wing": "white"}.
            kept |= {topic: 1.0} if name in new else {name: value}
    return {**kept, **new}


def check_none_dropped(
    folder: JobFolder,
    planned: Iterable[tuple[Item, Item]],
    schema: ConceptSchema,
    options: ScoreOptions,
    database: sqlite3.Connection,
) -> None:
    """Refuse to replace the job in `folder` by one that lacks some of its answers, unless that is forced.

    `planned` has each item before and after the table. Only the table may change an answer: one that carries
    over from kept states is older.
    """
    database.execute("CREATE TABLE said (path, topic, answer, stays, PRIMARY KEY (path, topic))")
    stored = ((item.path, *said) for item in _stored(folder) for said in _answers(item, schema).items())
    database.executemany("INSERT OR IGNORE INTO said VALUES (?, ?, ?, 0)", stored)
    for listed, item in planned:
        if database.execute("UPDATE said SET stays = 1 WHERE path = ?", [item.path]).rowcount:
            older = _answers(listed, schema).items()
            given = [(item.path, *said, said not in older) for said in _answers(item, schema).items()]
            database.executemany("DELETE FROM said WHERE path = ? AND topic = ? AND (answer = ? OR ?)", given)
    count, path, stays = database.execute(  # SQLite takes the path from the row that has the maximum.
        "SELECT count(DISTINCT path), path, max(stays) FROM said"
    ).fetchone()
    if not count:
        return
    which = f"Images that lose answers: {count:,}, such as {quoted(path)}."
    # A table may well name images that have left the input. Without one, the folder may only have moved.
    if not options.force and (stays or not options.overrides):
        raise OutputError(
            f"{folder.output} holds people's answers that this command doesn't give. {which} "
            "Give them all with --overrides, or add --force to drop them."
        )
    notice(f"People's answers in {folder.output} are dropped. {which}")


def _stored(folder: JobFolder) -> Iterator[Item]:
    """As many as there are: the job may be unfinished, or be replaced because it is damaged."""
    for number in folder.inputs.numbers():
        with suppress(ArtifactError):
            yield from items_in(read_table(folder.inputs[number]))


def _answers(item: Item, schema: ConceptSchema) -> dict[str, str]:
    """By topic, as text to compare."""
    answers = {} if item.decision is None else {_CLASS: item.decision}
    for name, value in json.loads(item.overrides or "{}").items():
        topic = _topic(name, value, schema)
        answers[topic] = answers.get(topic, "") + repr((name, value))
    return answers


def _topic(name: str, value: float | str, schema: ConceptSchema) -> str:
    """An exclusive group, or else one concept: that a wing is white doesn't say that it isn't black too."""
    concept = f"{name}{SEPARATOR}{value}" if isinstance(value, str) else name
    if concept not in schema.index:  # The job was another model's.
        return concept
    question = schema.questions[schema.question_by_name[concept]]
    return question.name if question.exclusive else concept
