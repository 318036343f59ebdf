"""Categorising a generated collection, offline."""

from pathlib import Path

from .api import categorise
from .images.generate import generate
from .io.paths import Location
from .pipeline.request import build_source_mismatch_error
from .pipeline.transaction import open_transaction
from .run import Run
from .storage.tables import TableStore

_IMAGE_COUNT, _CLASS_COUNT = 480, 8


def run_demo(output: Location) -> Run:
    """Draw 480 images of 8 classes into `output/images`, and categorise them with `dense`.

    Parameters
    ----------
    output : path
        The run's directory.

    Returns
    -------
    Run

    Raises
    ------
    SomvocError
        If `output` holds anything other than an earlier demo.
    """
    store = TableStore.from_location(output)
    image_directory = store.get_full_path("images")
    with open_transaction(store) as transaction:
        latest = transaction.root.latest_inputs
        if latest and latest.sources != (image_directory,):
            raise build_source_mismatch_error(store.location, latest.sources)
        transaction.claim_store()
        generate(Path(image_directory), _IMAGE_COUNT, _CLASS_COUNT)
    return categorise(image_directory, output, features="dense", categories=_CLASS_COUNT)
