"""From a reviewer's whole say, as `POST /feedback` takes it and old stores hold it, to what is new in it."""

from collections.abc import Iterator

from gcbm_serve.records.concepts import ConceptSchema
from service.feedback.annotation import Entry, by_topic, is_personal, is_topic_of
from service.feedback.case import Case, Topic
from service.feedback.correction import Decision


def entries_of(decision: Decision, case: Case, schema: ConceptSchema) -> Iterator[Entry]:
    """It takes back only what its model could be told, unless it is empty."""
    who, answers, settles = decision.reviewer, by_topic(decision, schema), decision.settles
    if decision.replaces_all:
        others = (name for name, topic in case.shared_topics() if _differs(topic, who, answers.get(name)))
        settles = dict.fromkeys(others, case.revision)
    for name in {**case.topics, **answers, **settles}:
        topic, value = case.topics.get(name, Topic()), answers.get(name)
        settled, read = topic.settlements.get(who), topic.readings.get(who)
        if not (name in answers or name in settles or is_topic_of(schema, name) or decision.is_empty):
            continue
        if name in settles and not is_personal(name):
            if decision.replaces_all:
                yield Entry(topic=name, value=value)
            if settled is None or (settled.value, settled.seen) != (value, settles[name]):
                yield Entry(kind="settlement", topic=name, value=value, seen=settles[name])
            continue
        for one in case.annotations if settled else ():
            if (one.kind, one.topic, one.reviewer) == ("settlement", name, who):
                yield Entry(kind="undo", topic=name, value=one.key)
        if value != (read and read.value):
            yield Entry(topic=name, value=value)


def _differs(topic: Topic, who: str | None, value: object) -> bool:
    return any(one.reviewer != who and one.value != value for one in topic.stances())
