"""A task of Label Studio's full export, as flat rows."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def rows_of_task(record: Json) -> list[Json]:
    """One for each box, or one for the image if it has none. Any other record is its own row."""
    match record:
        case {"data": dict(data), "annotations": list(annotations)}:
            results = list(_results(annotations))
            boxes = [(result.get("id"), edges) for result in results if (edges := _edges(result))]
            of_image = data | _agreed([one for one in results if one.get("id") not in dict(boxes)])
            of_boxes = (
                of_image | _agreed([one for one in results if one.get("id") == box]) | {"box_xyxy": edges}
                for box, edges in boxes
            )
            return list(of_boxes) or [of_image]
    return [record]


def _results(annotations: list[Any]) -> Iterator[Json]:
    for annotation in annotations:
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                yield from (result for result in results if isinstance(result, dict))


def _edges(result: Json) -> list[float] | str | None:
    """In fractions. A turned box is left as words, which make its row a bad one."""
    match result:
        case {"type": "rectangle" | "rectanglelabels", "value": dict(value)}:
            numbers = [value.get(name) for name in ("x", "y", "width", "height")]
            if value.get("rotation") or not all(isinstance(number, int | float) for number in numbers):
                return "a box that is turned or incomplete"
            x, y, width, height = (value[name] / 100 for name in ("x", "y", "width", "height"))
            return [round(min(edge, 1), 6) for edge in (x, y, x + width, y + height)]
    return None


def _agreed(results: list[Json]) -> Json:
    """What the annotators disagree on is left blank."""
    said: dict[str, set[tuple[str, ...]]] = {}
    for result in results:
        match result:
            case {"from_name": str(name), "value": dict(value)}:
                ticks = next(
                    (value[key] for key in ("choices", "rectanglelabels", "labels") if key in value), None
                )
                if isinstance(ticks, list):
                    said.setdefault(name, set()).add(tuple(sorted(map(str, ticks))))
    agreed = {name: list(*answers) if len(answers) == 1 else [None] for name, answers in said.items()}
    return {name: ticks[0] if len(ticks) == 1 else ticks for name, ticks in agreed.items()}
