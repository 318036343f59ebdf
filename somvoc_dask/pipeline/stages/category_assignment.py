"""Cutting the dendrogram into categories. This runs on the client, and needs no cluster."""

from dataclasses import replace

import numpy as np

from ...clustering.assignment import cut_into_categories
from ...clustering.category_matching import match_category_numbers, stabilise_assignments
from ...clustering.cut_selection import select_alternative_counts
from ...clustering.edit_replay import CategoryAssignment
from ...errors import InfeasibleRequestError
from ...settings import Settings
from ...storage.fingerprints import TableKey, compute_fingerprint
from ...storage.learned_models import load_category_tree
from ...storage.manifest import RunInputs
from ...storage.points import Fit
from ...storage.records import Cut
from ...storage.result import Result
from ...storage.schema import Array
from ...text import format_count
from ..result_builder import ResultBuilder, make_result_key
from ..stage_outputs import METHOD_VERSION, EncodedImages

# The previous categories are kept until this share of the points has been added or removed.
_MAX_DRIFT = 0.2


def assign_categories(
    images: EncodedImages, fit: Fit, inputs: RunInputs, previous: Result | None
) -> TableKey:
    """Cut the dendrogram, replay the user's edits on the cut, and return the result's key."""
    settings, edit_keys = inputs.settings, inputs.user_tables.edits
    fingerprint = compute_fingerprint(
        fit.keys.dendrogram, fit.keys.point_layout, settings.categories
    )
    key = make_result_key(images.catalogue, fit, fingerprint, edit_keys)
    if fit.store.has_table(key):
        return key
    bmus, bmu_similarities = fit.bmus.read_all(Array.BMU), fit.bmus.read_all(Array.BMU_SIMILARITY)
    tree = load_category_tree(fit.store, fit.keys.dendrogram)
    if not settings.merge:
        count = tree.dendrogram.leaf_count
    else:
        count = tree.inferred_count if settings.categories == "auto" else int(settings.categories)
    categories = cut_into_categories(tree.dendrogram, count, bmus, bmu_similarities)
    numbering = compute_fingerprint(fingerprint, inputs.generation)
    alternatives = select_alternative_counts(tree.cut_counts, tree.cut_scores, count)
    cut = Cut(fingerprint, numbering, *alternatives, len(edit_keys), METHOD_VERSION)
    assignment = CategoryAssignment(categories, count)
    builder = ResultBuilder(
        images.catalogue, fit, cut, bmus, bmu_similarities, categories, assignment
    )
    if previous and _get_numbering_scope(previous.manifest.inputs) == _get_numbering_scope(inputs):
        builder = _continue_numbering(builder, settings, previous)
    builder.replay_edits(edit_keys)
    return builder.write_result(edit_keys)


def check_category_count(settings: Settings, available_count: int, noun: str) -> None:
    """Raise if `settings.categories` exceeds the number of things that `noun` names."""
    if isinstance(settings.categories, int) and settings.categories > available_count:
        raise InfeasibleRequestError(
            f"cannot make {settings.categories:,} categories of "
            f"{format_count(available_count, noun)}; give --categories {available_count} or fewer"
        )


def _get_numbering_scope(inputs: RunInputs) -> tuple[object, ...]:
    """Return the values whose change makes the category numbers start from 0 again."""
    settings = inputs.settings
    return inputs.generation, settings.categories, settings.merge or settings.map or False


def _continue_numbering(
    builder: ResultBuilder, settings: Settings, previous: Result
) -> ResultBuilder:
    """Keep the numbers of `previous` and, while few points have changed, its categories too."""
    categories, previous_cut = builder.unedited_categories, previous.attributes.cut
    files, previous_files = builder.catalogue.files, previous.catalogue.files
    previous_points = previous.find_points(builder.point_identities)
    if previous_files.attributes.decoder_version != files.attributes.decoder_version:
        # A file that was misread keeps its identity, but not the category of its wrong pixels.
        previous_points[builder.fit.point_rows >= len(previous_files.table)] = -1
    previous_categories = previous.point_columns.unedited_categories[previous_points]
    previous_categories = np.where(previous_points >= 0, previous_categories, -1)
    fitted_count = len(previous.fit.points.fitted)
    is_new = (previous_points < 0) | (previous_points >= fitted_count)
    removed_count = fitted_count - (~is_new).sum()
    drift = previous_cut.drift + (is_new.sum() + removed_count) / len(categories)

    cut = replace(builder.cut, numbering=previous_cut.numbering)
    has_same_features = previous_files.attributes.feature_basis == files.attributes.feature_basis
    if (
        drift < _MAX_DRIFT
        and has_same_features
        and previous_cut.method_version == METHOD_VERSION
        and previous.settings == settings
        and settings.merge
    ):
        stable = stabilise_assignments(categories, builder.bmus, previous_categories, is_new)
        if settings.categories in ("auto", stable.max() + 1):
            categories = stable
            cut = replace(
                cut, drift=float(drift), inherited_edit_count=previous_cut.inherited_edit_count
            )
    categories, next_number = match_category_numbers(
        categories, previous_categories, previous.attributes.next_number
    )
    reserved = dict(previous.attributes.reserved_numbers)
    assignment = CategoryAssignment(categories, next_number, reserved_numbers=reserved)
    return replace(builder, cut=cut, unedited_categories=categories, assignment=assignment)
