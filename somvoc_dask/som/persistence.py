"""Saving a fitted estimator as a Zarr group, which xarray can open too, and loading it."""

import json
import os
from dataclasses import asdict
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from ..errors import SomvocError
from .dask_training import TrainingState
from .grid import Grid
from .label_alignment import InputLabels
from .model import SomModel
from .parameter_validation import validate_location

if TYPE_CHECKING:
    from .estimator import SOM

_FORMAT_VERSION = 1


def save_estimator(estimator: SOM, location: str | os.PathLike) -> None:
    """Write the fitted `estimator` to a new Zarr group at `location`."""
    import zarr
    from zarr.codecs import Crc32cCodec

    model, running_sums, _ = estimator._state
    try:
        group = zarr.open_group(validate_location(location), mode="w-", zarr_format=3)
    except FileExistsError:
        raise SomvocError(f"{location} exists; choose another name, or remove it first") from None
    except (OSError, ValueError, ImportError) as error:
        raise SomvocError(f"cannot write to location {location} ({error})") from error
    arrays = {
        "weights": (model.weights, ("map_row", "map_column", "component")),
        "centred": (model.centred_weights, ("unit", "component")),
        "origin": (model.origin, ("component",)),
        "history": (running_sums, ("unit", "component_or_count")),
    }
    for name, (values, dimensions) in arrays.items():
        if values is not None:
            # A missing chunk then reads as NaN, which `load_estimator` rejects.
            group.create_array(
                name,
                data=values,
                dimension_names=dimensions,
                compressors=Crc32cCodec(),
                fill_value=np.nan,
            )
    seed = estimator.random_state if isinstance(estimator.random_state, Integral) else None
    metadata = {
        "parameters": estimator.get_params() | {"random_state": seed},
        "grid": [*model.grid.shape, model.grid.hexagonal],
        "pruned": model.pruned,
        "exact_share": estimator.exact_share_,
        "features": getattr(estimator, "feature_names_in_", None),
        "labels": asdict(estimator._labels),
    }
    metadata_json = json.dumps(metadata, default=lambda value: value.tolist())
    group.update_attributes({"somvoc_som_format": _FORMAT_VERSION, "somvoc_som": metadata_json})


def load_estimator(estimator_class: type[SOM], location: str | os.PathLike) -> SOM:
    """Return an instance of `estimator_class` from the Zarr group at `location`."""
    import zarr

    location = validate_location(location)
    try:
        group = zarr.open_group(location, mode="r")
        if group.attrs["somvoc_som_format"] != _FORMAT_VERSION:
            raise SomvocError(f"{location} was saved by a later version; upgrade somvoc-dask")
        metadata = json.loads(str(group.attrs["somvoc_som"]))
        arrays = {name: np.asarray(array[...]) for name, array in group.arrays()}
        if any(np.isnan(values).any() for values in arrays.values()):
            raise ValueError("a chunk is missing")
        model = SomModel(
            Grid(*metadata["grid"]),
            arrays["origin"],
            arrays["centred"],
            metadata["pruned"],
            refined=True,
        )
    except (OSError, KeyError, ValueError, ImportError) as error:
        raise SomvocError(
            f"{location} is not a complete SOM ({error}); pass a directory that SOM.save wrote"
        ) from None
    estimator = estimator_class(**metadata["parameters"] | {"shape": model.grid.shape})
    estimator._state = TrainingState(model, arrays.get("history"))
    estimator.exact_share_ = metadata["exact_share"]
    estimator.n_features_in_ = len(model.origin)
    estimator._labels = InputLabels(**metadata.get("labels", {"columns": metadata["features"]}))
    if metadata["features"]:
        estimator.feature_names_in_ = np.array(metadata["features"], object)
    return estimator
