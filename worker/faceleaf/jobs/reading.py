"""A file's rows, checked against the gallery that they are for."""

from collections.abc import Callable, Iterator
from pathlib import Path

from faceleaf.errors import BadInput, WrongModel
from faceleaf.files import Batch, Reading, read_faces
from faceleaf.protocol import vectors
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import Description
from faceleaf.store import Store


def judging_settings(store: Store) -> GallerySettings:
    """For vectors that no worker will check: a gallery without `model` takes only the first that was named."""
    head = store.head()
    return head.settings.with_first_model(head.first_model)


def batches_for(
    gallery: Description, path: Path, reading: Reading, model: str | None, on_note: Callable[[str], None]
) -> Iterator[Batch]:
    """The file's rows that suit this gallery. `model` stands for that of the rows that name none."""
    for batch in read_faces(path, gallery.dim, reading):
        for note in batch.notes:
            on_note(f"{path.name}: {note}")
        causes: dict[int, BadInput] = dict(vectors.faults(batch.vectors, gallery.metric))
        for place, fields in enumerate(batch.fields):
            named = fields.get("model", model)
            if gallery.model is not None and named != gallery.model:
                this = "names none: if it is from that model, give --model" if named is None else f"is from {named!r}"
                causes[place] = WrongModel(f"the gallery is for the model {gallery.model!r}, and this vector {this}")
        yield batch.without(causes)
