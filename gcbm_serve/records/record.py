"""The base of the records that cross package borders and go into files."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable, typed record. Unknown fields are ignored, so that older readers open newer files."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())
