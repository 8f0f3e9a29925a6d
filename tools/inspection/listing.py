"""What `head` says about each sample."""

from typing import Any

from ...pipeline import Dataset
from .reading import as_text, index_rows, is_writing, lazy_sample

_OPENING = 200  # Characters of a document.


def describe_samples(data: Dataset) -> list[dict[str, Any]]:
    rows = list(index_rows(data))
    for position, row in enumerate(rows):
        for name, value in lazy_sample(data, position).items():
            field = data.fields[name]
            if field.is_array:
                row[name] = {"dtype": field.dtype, "shape": list(value.shape)}
                if is_writing(name, field):
                    row[name]["text"] = as_text(field, value[:_OPENING])
            elif field.type == "bytes":
                row[name] = {"bytes": len(value)}
    return rows
