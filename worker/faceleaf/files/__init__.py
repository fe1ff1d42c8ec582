"""Users' files of faces, read a batch at a time."""

from faceleaf.files.batch import FIELDS, BadRow, Batch, Reading
from faceleaf.files.reader import load_faces, read_faces

__all__ = ["FIELDS", "BadRow", "Batch", "Reading", "load_faces", "read_faces"]
