"""What `head` says about each sample."""

from typing import Any

from ...pipeline import Dataset
from .reading import as_text, index_rows, is_writing, lazy_sample, stored_shapes, stored_sizes

_OPENING = 200  # Characters of a document.


def describe_samples(data: Dataset) -> list[dict[str, Any]]:
    """From the index alone, but for a document's opening. `data` is in stored order."""
    rows = list(index_rows(data))
    for name, field in data.fields.items():
        if field.is_array:
            for row, shape in zip(rows, stored_shapes(data, name).tolist(), strict=True):
                row[name] = {"dtype": field.dtype, "shape": shape}
        elif field.type == "bytes":
            for row, size in zip(rows, stored_sizes(data, name).tolist(), strict=True):
                row[name] = {"bytes": size}
        for position, row in enumerate(rows if is_writing(name, field) else ()):
            row[name]["text"] = as_text(field, lazy_sample(data, position)[name][:_OPENING])
    return rows
