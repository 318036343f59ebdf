"""Choosing the input format. No other module distinguishes images from vectors."""

from dataclasses import replace

from ...errors import UsageError
from ...settings import VECTORS
from ...storage.manifest import RunInputs
from ..request import RunRequest, build_source_mismatch_error
from .image_files import ImageFiles
from .input_format import InputFormat
from .precomputed_vectors import PrecomputedVectors
from .vector_arrays import is_vector_file

_IMAGE_OPTIONS = {"features", "words", "pyramid"}


def get_input_format(inputs: RunInputs) -> InputFormat:
    return PrecomputedVectors(inputs) if inputs.settings.features == VECTORS else ImageFiles(inputs)


def complete_request(location: str, latest: RunInputs | None, request: RunRequest) -> RunRequest:
    """Return `request` with `features` set for vectors, after checking it against its format."""
    had_vectors = latest is not None and latest.settings.features == VECTORS
    has_vectors = request.vectors is not None or any(map(is_vector_file, request.sources))
    if not request.sources:
        has_vectors = had_vectors
    if not has_vectors and request.vector_paths is not None:
        raise UsageError("paths name the rows of a file of vectors; leave them out for images")
    if has_vectors and (len(request.sources) > 1 or request.options.keys() & _IMAGE_OPTIONS):
        raise UsageError("give one file of vectors alone, with no option that applies to images")
    if latest and has_vectors != had_vectors and not request.fresh:
        raise build_source_mismatch_error(location, latest.sources)
    return (
        replace(request, options={**request.options, "features": VECTORS})
        if has_vectors
        else request
    )
