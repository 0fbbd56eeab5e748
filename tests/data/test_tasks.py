import gzip
import hashlib
import json
from dataclasses import replace
from importlib.metadata import distribution

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.io.ase import AseAtomsAdaptor
from sklearn.model_selection import StratifiedKFold
from support import SHARED, local_server, salt

from eform import InputError
from eform.data import json_stream, matbench
from eform.data.folds import stratified_test_folds
from eform.data.matbench import TASKS
from eform.data.sources import DataSettings, open_data

PHONONS = SHARED / "data" / "matbench_phonons.json.gz"
STRUCTURE = AseAtomsAdaptor.get_structure(salt()).as_dict()


def published(package, file):
    return json.loads(distribution(package).locate_file(f"{package}/{file}").read_bytes())


def test_the_table_agrees_with_matbench_and_matminer():
    tasks = published("matbench", "matbench_v0.1_dataset_metadata.json")
    splits = published("matbench", "matbench_v0.1_validation.json")["splits"]
    files = published("matminer", "datasets/dataset_metadata.json")
    assert {task.dataset for task in TASKS.values()} == {
        name for name, task in tasks.items() if task["input_type"] == "structure"
    }
    for task in TASKS.values():
        theirs = tasks[task.dataset] | files[task.dataset]
        url = task.urls[0] if task.urls else f"{matbench.SITE}/{task.file_name}"
        ours = [task.column, task.unit or None, task.rows, task.sha256, url]
        assert ours == [theirs[key] for key in ("target", "unit", "n_samples", "hash", "url")]
        assert task.is_class == (theirs["task_type"] == "classification")
        for fold in () if task.is_class else range(5):
            assert task.test_ids(fold) == splits[task.dataset][f"fold_{fold}"]["test"]


def test_the_published_folds_of_is_metal_are_ours_for_some_order_of_its_classes():
    """The labels are not published with the folds, but each class's own sequence is then fixed."""
    task = TASKS["mp_is_metal"]
    splits = published("matbench", "matbench_v0.1_validation.json")["splits"][task.dataset]
    share = published("matbench", "matbench_v0.1_dataset_metadata.json")[task.dataset]["frac_true"]
    fold_of = {row: fold for fold in range(5) for row in splits[f"fold_{fold}"]["test"]}
    official = [fold_of[task.id(row)] for row in range(task.rows)]

    def interleaves(count):
        folds = stratified_test_folds(np.arange(task.rows) < count).tolist()
        first, second, taken = [*folds[:count], -1], [*folds[count:], -1], {0}
        for row, fold in enumerate(official):
            stayed = {n for n in taken if second[row - n] == fold}
            taken = stayed | {n + 1 for n in taken if first[n] == fold}
        return bool(taken)

    metals = round(share * task.rows)
    assert interleaves(metals) != interleaves(task.rows - metals)


@pytest.mark.parametrize("first", [False, True])
def test_classes_are_split_as_matbench_splits_them(first):
    classes = np.r_[first, np.random.default_rng(0).random(1002) < 0.43]
    theirs = StratifiedKFold(5, shuffle=True, random_state=18012019).split(classes, classes)
    ours = stratified_test_folds(classes)
    for fold, (_, test) in enumerate(theirs):
        assert np.flatnonzero(ours == fold).tolist() == test.tolist()


@pytest.mark.parametrize("name", TASKS)
def test_each_task_is_fetched_once_and_read_with_its_own_ids(name, empty_cache, monkeypatch):
    task = TASKS[name]
    content = {"columns": ["structure", task.column], "data": [[STRUCTURE, 1.5], [STRUCTURE, 2]]}
    file = gzip.compress(json.dumps(content).encode())
    digest = hashlib.sha256(file).hexdigest()
    with local_server(lambda request: (200, file)) as (url, requests):
        urls = (f"{url}/{task.file_name}",)
        monkeypatch.setitem(TASKS, name, replace(task, sha256=digest, urls=urls))
        assert matbench.fetch(name) == matbench.fetch(name) == empty_cache / task.file_name
    assert requests == [f"/matbench_{name}.json.gz"]
    assert matbench.official_task(digest).name == name
    rows = matbench.read_json(empty_cache / task.file_name, name)
    assert [(row.id, row.label) for row in rows] == [(task.id(0), 1.5), (task.id(1), 2)]
    data = open_data(DataSettings(task=name))
    assert (data.task, data.target.name, data.target.unit) == (name, task.label, task.unit)
    assert data.target.is_energy == (name == "mp_e_form")
    assert (data.provenance["official"], data.table.ids[1]) == (True, task.id(1))


def test_an_unknown_task_is_told_the_others():
    with pytest.raises(InputError, match=r"mp_gap.*not 'steels'"):
        matbench.find_task("steels")


@pytest.mark.skipif(not PHONONS.exists(), reason="needs the official phonon file")
def test_the_official_phonon_file():
    assert (
        matbench.official_task(hashlib.sha256(PHONONS.read_bytes()).hexdigest()).name == "phonons"
    )
    rows = list(matbench.read_json(PHONONS, "phonons"))
    assert (len(rows), rows[-1].id) == (1265, "mb-phonons-1265")


@pytest.mark.parametrize("start", ["", '{"data": ', '{"x": "\\\\", "data": [[{"]]]\\"": '])
def test_deep_nesting_is_refused_before_it_is_parsed(tmp_path, start):
    (path := tmp_path / "deep.json").write_text(start + "[" * 200_000)
    with pytest.raises(InputError, match="nested more than"):
        list(matbench.read_json(path))


def test_a_gzip_of_four_gibibytes_of_spaces_is_refused(tmp_path):
    (path := tmp_path / "bomb.json.gz").write_bytes(gzip.compress(b" " * 2**22) * 2**10)
    with pytest.raises(InputError, match="without a whole row"):
        list(matbench.read_json(path))


def test_rows_among_the_spaces_do_not_lift_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "FREE_BYTES", 2**20)
    padded = gzip.compress(b"1," + b" " * 2**20)
    (path := tmp_path / "bomb.json.gz").write_bytes(gzip.compress(b"[") + padded * 50)
    with pytest.raises(InputError, match="unpacks to more than"):
        list(json_stream.stream_items(path, "item"))


@given(st.text('[]{}"\\a', max_size=12), st.integers(0, 5))
def test_brackets_in_text_are_no_nesting_wherever_a_piece_ends(tmp_path_factory, text, shift):
    items = [" " * shift, *[(text + "[") * 1000] * 70]
    (path := tmp_path_factory.mktemp("json") / "text.json").write_text(json.dumps(items))
    assert list(json_stream.stream_items(path, "item")) == items


@pytest.mark.parametrize(
    ("column", "name", "unit", "label"),
    [
        ("e_form", "e_form", "eV/atom", 1500),
        ("dH (meV/atom)", "e_form", "eV/atom", 1.5),
        ("band gap (meV)", "band gap", "meV", 1500),
    ],
)
def test_the_column_of_a_users_json_says_what_its_labels_are(tmp_path, column, name, unit, label):
    content = {"columns": ["structure", column], "data": [[STRUCTURE, 1500]]}
    (path := tmp_path / "mine.json").write_text(json.dumps(content))
    data = open_data(DataSettings("file", str(path)))
    assert (data.target.name, data.target.unit, data.table.labels[0]) == (name, unit, label)
