"""Every format and layout gives the model that the estimator gives on the same values."""

import datetime
import gzip
import io
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from files import as_text, customers, fit, predict, refusal, run, write
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

from earlyfit import EarlyStopClassifier, load
from earlyfit._files import delimited, formats

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 6)).round(3) * (RNG.random((40, 6)) < 0.7)
Y = (X[:, 0] - X[:, 1] + RNG.normal(size=40) / 3 > 0).astype(int)
GENES, SAMPLES = [f"gene{j}" for j in range(6)], [f"s{i}" for i in range(40)]
LABELS = [["name", "state"], *zip(SAMPLES[::-1], Y[::-1], strict=True)]
FIT = ("fit", "-o", "model.ef")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def probabilities(*arguments):
    return np.array(predict(*arguments))[1:, 2:].astype(float)


def expected(matrix=X):
    return EarlyStopClassifier().fit(matrix, Y).predict_proba(matrix)


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("data.xlsx")
    return "data.xlsx"


def test_workbooks_and_parquet_equal_csv():
    fit(write(customers()), "--target", "outcome")
    from_csv = predict("data.csv")
    frame = pl.read_csv("data.csv").with_columns(day=datetime.date(2024, 5, 1))
    frame.write_parquet("data [1].parquet")
    rows = [["Customers"], [], frame.columns, *frame.rows()]
    for data in ("data [1].parquet", workbook(notes=[["Read me"]], table=rows)):
        assert predict(data) == from_csv
        assert fit(data, "--target", "outcome")["columns"]["dates"] == ["day"]
        assert predict("data.csv") == from_csv


def test_a_cell_merged_down_a_column_fills_its_rows():
    book = openpyxl.load_workbook(
        workbook(table=[["state", "size"], *zip(sorted(Y), X[:, 0], strict=True)])
    )
    book["table"].merge_cells("A2:A9")
    book.save("data.xlsx")
    assert fit("data.xlsx", "--target", "state")["classes"]["0"] == (Y == 0).sum()


def test_a_choice_of_sheets_is_left_to_the_user():
    data = workbook(spring=customers(30), autumn=customers(40))
    assert "'spring', 'autumn'" in refusal(*FIT, data, "--target", "outcome")
    assert "Did you mean 'autumn'?" in refusal(*FIT, data, "--sheet", "autum")
    assert fit(data, "--target", "outcome", "--sheet", "autumn")["rows"] == 40


def test_features_in_rows_with_labels_in_another_order():
    rows = [[gene, "a protein", *values] for gene, values in zip(GENES, X.T, strict=True)]
    data = write(as_text([["", "about", *SAMPLES], *rows], delimiter="\t"), "genes.tsv")
    fit(data, "--features-in-rows", "--labels", write(LABELS, "labels.csv"))
    assert list(load("model.ef").coef_names_) == GENES
    assert [line[0] for line in predict(data)] == ["sample", *SAMPLES]
    assert_allclose(probabilities(data), expected(), atol=1e-6)
    assert "40 rows" in run("evaluate", "model.ef", data, "--labels", "labels.csv").stdout


def test_labels_that_do_not_line_up():
    data = write([["name", *GENES], *([name, *row] for name, row in zip(SAMPLES, X, strict=True))])
    summary = fit(data, "--labels", write(LABELS[:-2], "labels.csv"))
    assert (summary["rows"], summary["notes"][0]) == (38, "No label was found for 's0', 's1'.")
    write([*LABELS, ["s3", 0]], "labels.csv")
    assert "the id 's3' is repeated" in refusal(*FIT, data, "--labels", "labels.csv")
    write([[label] for label in Y[1:]], "labels.csv")
    assert "39 labels for the 40 rows" in refusal(*FIT, data, "--labels", "labels.csv")


def test_a_feature_is_not_mistaken_for_the_ids_of_a_label_file():
    data = write([["age", "size"], *zip(np.arange(40) % 9 + 1, X[:, 0], strict=True)])
    numbered = list(enumerate(Y, 1))
    summary = fit(data, "--labels", write([["number", "state"], *numbered], "labels.csv"))
    assert summary["columns"] == {"numbers": ["age", "size"]}
    assert "matched by row order" in summary["notes"][0]
    write([["number", "state"], *numbered[::-1]], "labels.csv")
    assert "'number' seems to hold ids" in refusal(*FIT, data, "--labels", "labels.csv")


def test_numpy_files():
    np.save("X.npy", X)
    np.save("y.npy", Y)
    np.save("both.npy", np.c_[X, Y])
    np.save("turned.npy", X.T)
    np.savez("named.npz", X=X, y=Y, feature_names=GENES)
    for data, *options in (
        ["X.npy", "--labels", "y.npy"],
        ["X.npy", "--labels", write([[label] for label in Y], "y.txt")],
        ["both.npy", "--target", "-1"],
        ["turned.npy", "--labels", "y.npy", "--features-in-rows"],
        ["named.npz"],
    ):
        fit(data, *options)
        assert_allclose(probabilities(data), expected(), atol=1e-6)
        assert_allclose(probabilities("X.npy", "--samples-in-rows"), expected(), atol=1e-6)
    assert_allclose(probabilities(write([GENES[::-1], *X[:, ::-1]])), expected(), atol=1e-6)
    assert "40 rows" in run("evaluate", "model.ef", "named.npz").stdout
    assert "has 7 features, and the model needs 6" in refusal("predict", "model.ef", "both.npy")


def test_gaps_in_a_matrix_are_missing_values():
    gappy = np.where(np.arange(X.size).reshape(X.shape) % 17, X, np.nan)
    np.savez("data.npz", X=gappy, y=Y, batch=Y)
    assert fit("data.npz")["columns"]["not used"] == ["batch"]
    assert_allclose(probabilities("data.npz"), expected(pd.DataFrame(gappy)), atol=1e-6)


def test_sparse_files():
    matrix = sp.csr_array(X)
    sp.save_npz("scipy.npz", matrix.tocsc())
    np.save("y.npy", Y)
    parts = {part: getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}
    np.savez("parts.npz", y=Y, **parts)
    dump_svmlight_file(X, Y, "train.txt", zero_based=False)
    write(gzip.compress(Path("train.txt").read_bytes()), "train.svm.gz")
    for data, *options in (
        ["scipy.npz", "--labels", "y.npy"],
        ["parts.npz"],
        ["train.txt"],
        ["train.svm.gz"],
    ):
        fit(data, *options)
        assert_allclose(probabilities(data), expected(matrix), atol=1e-6)
    # A later file may stop short of the training file's indices, or go past them.
    assert predict(write("0 2:1.5\n", "a.svm")) == predict(write("0 2:1.5 99:4\n", "b.svm"))
    np.savez("bad.npz", y=Y, **parts | {"indices": matrix.indices + 10**6})
    assert "cannot be read as a NumPy archive" in refusal(*FIT, "bad.npz")


@pytest.mark.filterwarnings("ignore:::anndata", "ignore:::zarr")
def test_anndata_genes_are_matched_by_name():
    anndata = pytest.importorskip("anndata")
    states = pd.Categorical(np.array(["ill", "well"])[Y])
    cells = pd.DataFrame({"state": states, "leak": Y}, pd.Index(SAMPLES, object))
    genes = pd.DataFrame(index=pd.Index(GENES, object))
    data = anndata.AnnData(sp.csr_matrix(X), cells, genes)
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_h5ad("data.h5ad")
        data[:, ::-1].copy().write_h5ad("reversed.h5ad")
    assert fit("data.h5ad", "--target", "state")["features"] == 6
    assert_allclose(probabilities("reversed.h5ad"), expected(sp.csr_array(X)), atol=1e-6)
    assert predict("data.h5ad")[1][0] == "s0"


def test_anndata_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "anndata.io", None)
    assert '".[anndata]"' in refusal(*FIT, write("", "data.h5ad"))


@pytest.mark.parametrize(
    "suffix", ["xlsx", "parquet", "npy", "npz", "svm", "h5ad", "csv.gz", "xls"]
)
@pytest.mark.parametrize("content", [b"", b"not what its name says\n" * 9, b"PK\x03\x04 cut"])
def test_foreign_and_empty_files_get_one_line(suffix, content):
    assert refusal(*FIT, write(content, f"data.{suffix}")).startswith(f"Error: data.{suffix}")


def test_arrays_of_objects_are_not_unpickled():
    np.savez("data.npz", X=np.array([[{}, {}]]))
    np.save("data.npy", np.array([[{}, {}]]))
    for data in ("data.npz", "data.npy"):
        assert "object" in refusal(*FIT, data).lower()


def test_input_past_a_limit_is_refused(monkeypatch):
    with open("huge.csv", "wb") as file:
        file.truncate(2**30 + 1)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save("far.xlsx")
    for data in ("huge.csv", "far.xlsx", write("1 2000000000:1\n", "far.svm")):
        assert "more than the limit" in refusal(*FIT, data)
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, claim)
    assert "cannot be read" in refusal(*FIT, write(header.getvalue(), "short.npy"))
    monkeypatch.setattr(formats, "MOST_CELLS", 100)
    assert "limit of 100 cells" in refusal(*FIT, write(customers()))
    monkeypatch.setattr(delimited, "MOST_TEXT_BYTES", 5000)
    assert "5,000 bytes" in refusal(*FIT, write(gzip.compress(b"1,2\n" * 9999), "data.csv.gz"))
