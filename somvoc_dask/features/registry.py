"""The built-in feature extractors, by name. Each is imported only when it is requested."""

from ..settings import DEFAULT_MODEL
from .extractor import ExtractorProfile, FeatureExtractor


def create_extractor(
    features: str, model_hash: str = "", config_hash: str = ""
) -> FeatureExtractor:
    """Create the extractor that `features` names.

    Parameters
    ----------
    features : str
        "dense", "sift", "orb", "dinov2", or a DINOv2 model's hub ID or absolute directory path.
    model_hash, config_hash : str, optional
        The hashes that a run recorded. If both are given, no model file is read until it is needed.

    Returns
    -------
    FeatureExtractor
        A `ModelExtractor` if `features` names a model.

    Raises
    ------
    SomvocError
        If model files must be read, and are unavailable or describe an unsupported model.
    """
    if extractor := _create_model_free_extractor(features):
        return extractor
    from .dinov2.extraction import Dinov2Extractor

    model_name = DEFAULT_MODEL if features == "dinov2" else features
    if model_hash:
        return Dinov2Extractor.from_hashes(model_name, model_hash, config_hash)
    return Dinov2Extractor.from_model_name(model_name)


def get_extractor_profile(features: str) -> ExtractorProfile:
    """Return an extractor's profile, without reading model files or importing ONNX Runtime.

    Parameters
    ----------
    features : str
        As for `create_extractor`.

    Returns
    -------
    ExtractorProfile
        The `profile` of the extractor that `features` names.
    """
    if extractor := _create_model_free_extractor(features):
        return extractor.profile
    from .dinov2.extraction import Dinov2Extractor

    return Dinov2Extractor.profile


def _create_model_free_extractor(features: str) -> FeatureExtractor | None:
    """Return the extractor that `features` names, or None if it names a model."""
    if features == "dense":
        from .dense_sift import DenseSiftExtractor

        return DenseSiftExtractor()
    if features in ("sift", "orb"):
        from .local_features import OrbExtractor, SiftExtractor

        return SiftExtractor() if features == "sift" else OrbExtractor()
    return None
