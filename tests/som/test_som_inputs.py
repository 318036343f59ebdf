import dask.array
import dask.dataframe
import numpy as np
import pandas
import pytest
import xarray

import somvoc_dask as sv
from somvoc_dask.som.parameter_validation import resolve_thread_count

ROWS = np.random.default_rng(0).random((60, 3)) * [1, 10, 100]
FRAME = pandas.DataFrame(ROWS, np.arange(60) * 2, ["a", "b", "c"])
CONVERTERS = {
    "pandas": lambda frame: frame,
    "dask": lambda frame: dask.dataframe.from_pandas(frame, npartitions=2),
    "xarray": lambda frame: xarray.DataArray(frame, dims=("cell", "band")),
    "lazy_xarray": lambda frame: xarray.DataArray(frame, dims=("cell", "band")).chunk(25),
}


def fit_som(data=ROWS, sample_weight=None, **parameters):
    parameters = {"shape": (3, 3), "random_state": 0} | parameters
    return sv.SOM(**parameters).fit(data, sample_weight=sample_weight)


@pytest.mark.parametrize("container", CONVERTERS)
@pytest.mark.parametrize(
    "labels", [["a", "b", "c"], [0, 1, 2], [0.5, 7, 2], pandas.date_range("2020", periods=3)]
)
def test_columns_are_aligned_by_label_after_load(container, labels, tmp_path):
    convert, frame = CONVERTERS[container], FRAME.set_axis(labels, axis=1)
    fit_som(convert(frame)).save(tmp_path / "som")
    som, expected = sv.SOM.load(tmp_path / "som"), fit_som()
    reordered = convert(frame.iloc[:, [2, 0, 1]])
    assert np.array_equal(np.asarray(som.predict(reordered)), expected.predict(ROWS))
    assert som.score(reordered) == pytest.approx(expected.score(ROWS))
    np.testing.assert_allclose(
        som.partial_fit(reordered).weights_, expected.partial_fit(ROWS).weights_
    )
    with pytest.raises(sv.SomvocError, match=r"unexpected \['x', 'y', 'z'\]"):
        som.predict(convert(frame.set_axis(["x", "y", "z"], axis=1)))


def test_duplicate_labels_must_keep_their_order():
    array = xarray.DataArray(ROWS, {"band": [1, 1, 2]}, ("cell", "band"))
    som = fit_som(array)
    assert np.array_equal(som.predict(array), fit_som().predict(ROWS))
    with pytest.raises(sv.SomvocError, match="duplicates"):
        som.predict(array[:, ::-1])


def test_dimensions_are_aligned_by_name_after_load(tmp_path):
    array = xarray.DataArray(ROWS, {"cell": FRAME.index}, ("cell", "band"))
    fit_som(array).save(tmp_path / "som")
    som = sv.SOM.load(tmp_path / "som")
    for subset in (array, array[:3]):
        xarray.testing.assert_identical(som.predict(subset.T), som.predict(subset))
        xarray.testing.assert_allclose(som.transform(subset.T), som.transform(subset))
        assert np.array_equal(som.hits(subset.T), som.hits(subset))
        assert som.score(subset.T) == som.score(subset)
    with pytest.raises(sv.SomvocError, match="dimension 'time'; expected 'band'"):
        som.predict(array.rename(band="time"))


@pytest.mark.parametrize("container", CONVERTERS)
def test_sample_weight_is_aligned_by_row_label(container):
    data, weights = CONVERTERS[container](FRAME), pandas.Series(np.arange(60.0), FRAME.index)
    expected = fit_som(ROWS, weights.to_numpy())
    for reordered in (weights[::-1], xarray.DataArray(weights[::-1], dims="cell")):
        som = fit_som(data, reordered)
        assert np.array_equal(som.weights_, expected.weights_)
        assert som.score(data, None, reordered) == pytest.approx(
            expected.score(ROWS, None, weights)
        )
    with pytest.raises(sv.SomvocError, match="labels of sample_weight differ"):
        fit_som(data, weights.reset_index(drop=True))


@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array,
        list,
        lambda array: dask.array.from_array(array, (25, 2)),
        lambda array: xarray.DataArray(dask.array.from_array(array, (25, 2))),
    ],
)
def test_masked_values_are_rejected(convert):
    masked = convert(np.ma.masked_equal(ROWS, ROWS[31, 2]))
    som = fit_som(convert(np.ma.masked_invalid(ROWS)))
    assert np.array_equal(som.weights_, fit_som().weights_)
    for method in (fit_som, som.partial_fit, som.predict, som.transform, som.hits, som.score):
        # xarray replaces masked values with NaN.
        with pytest.raises(sv.SomvocError, match=r"masked .* \(31, 2\)|row 31, column 2 is nan"):
            np.asarray(method(masked))


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("init", np.ones((3, 3, 3)), r"shape \(3, 3, 3\)"),
        ("topology", ["hexagonal"], "hexagonal"),
        ("shape", 5, "5"),
        ("radius", 1e308, r"1e\+308"),
        ("epochs", "2", "'2'"),
        ("n_jobs", 0, "0"),
        ("n_jobs", np.ones(2), "array"),
        ("progress", "no", "'no'"),
        ("random_state", -1, "-1"),
        ("random_state", "seed", "'seed'"),
        ("sample_weight", "heavy", "heavy"),
        ("sample_weight", 2, "2"),
        ("sample_weight", np.ma.masked_equal(np.arange(60), 4), "masked"),
    ],
)
def test_invalid_parameter_is_named_with_its_value(name, value, expected):
    with pytest.raises(sv.SomvocError, match=f"{name}.*{expected}"):
        fit_som(**{name: value})


@pytest.mark.parametrize(
    "data",
    [
        None,
        "table.csv",
        {"a": 1},
        ROWS[0],
        FRAME.assign(d="text"),
        CONVERTERS["dask"](FRAME.assign(d="text")),
        CONVERTERS["dask"](FRAME).a,
        FRAME.to_xarray(),
        xarray.DataArray(ROWS[0]),
    ],
    ids=lambda data: type(data).__name__,
)
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_invalid_data_raises_somvoc_error(data):
    for method in (fit_som, fit_som().predict):
        with pytest.raises(sv.SomvocError, match=r"^(X|the data) "):
            method(data)


def test_negative_n_jobs_follows_joblib():
    assert [resolve_thread_count(n_jobs, 8) for n_jobs in (None, -1, -2, -99, 3)] == [8, 8, 7, 1, 3]
    assert np.array_equal(fit_som(n_jobs=-2).weights_, fit_som().weights_)


def test_plot_components_accepts_labels():
    som = fit_som(FRAME)
    for columns in (["b"], "b", [1], 1, np.array([-2])):
        plot = som.plot_components(columns)
        assert plot.title.text == "b"
        assert np.array_equal(
            plot.renderers[0].data_source.data["value"], som.weights_[..., 1].flat
        )
    for columns, expected in [(["name"], "'name'"), ([3], "3"), ([], r"\[\]"), ([1.5], "1.5")]:
        with pytest.raises(sv.SomvocError, match=f"columns must be .* not {expected}"):
            som.plot_components(columns)


def test_invalid_output_arguments_write_nothing(tmp_path):
    som = fit_som()
    with pytest.raises(sv.SomvocError, match=r"file must be .*u\.png"):
        sv.save_plot(som.plot_u_matrix(), tmp_path / "u.png")
    with pytest.raises(sv.SomvocError, match=r"plot must be .*array"):
        sv.save_plot(som.u_matrix(), tmp_path / "u.html")
    for method in (som.save, sv.SOM.load):
        with pytest.raises(sv.SomvocError, match=r"location must be .* not None"):
            method(None)
    with pytest.raises(sv.SomvocError, match="not fitted"):
        sv.SOM().save(tmp_path / "som")
    assert not list(tmp_path.iterdir())
