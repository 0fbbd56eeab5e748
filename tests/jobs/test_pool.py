import os
import time

import psutil
import pytest

from eform.errors import InputError
from eform.jobs.pool import Pool, WorkerDied, WorkerHung, ordered_map
from eform.jobs.resume import changes, only_writer, require_same
from eform.migrations import upgrade


def test_a_death_or_a_hang_costs_its_own_job_alone():
    def work(item):
        if item == "die":
            os._exit(1)
        time.sleep(600 if item == "hang" else 0)
        return item, os.environ["PREPARED"], os.getpid()

    with Pool(2, setup=lambda: os.environ.update(PREPARED="yes"), timeout=3) as pool:
        first, died, hung, last = pool.map(work, ["a", "die", "hang", "b"])
    assert (first[:2], last[:2]) == (("a", "yes"), ("b", "yes"))
    assert (type(died), type(hung)) == (WorkerDied, WorkerHung)
    assert not psutil.pid_exists(last[2])


@pytest.mark.filterwarnings("ignore:A worker stopped")
def test_a_worker_that_is_replaced_as_its_memory_grows_is_set_up_again():
    def setup():
        os.environ["SETUPS"] = os.environ.get("SETUPS", "") + "once"

    def work(grows):
        if grows:
            os.kept = b"x" * 400_000_000
            time.sleep(1.2)  # loky looks at its memory once a second
        return os.environ.get("SETUPS"), os.getpid()

    with Pool(1, setup) as pool:
        setups, processes = zip(*pool.map(work, [False, True, False, False]), strict=True)
    assert processes[1] != processes[2]
    assert setups == ("once",) * 4


def test_results_keep_their_order_and_input_is_read_lazily():
    taken = []

    def items():
        for item in range(40):
            taken.append(item)
            yield item

    results = ordered_map(lambda item: time.sleep(0.5 * (item == 0)) or item, items(), workers=2)
    assert next(results) == 0
    assert len(taken) < 12
    assert list(results) == list(range(1, 40))


def test_errors_of_the_work_and_of_the_setup_reach_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(ordered_map(lambda item: 1 / item, [1, 0], workers=2))
    with Pool(1, setup=lambda: os._exit(1)) as pool, pytest.raises(WorkerDied, match="starting"):
        list(pool.map(str, [1]))


def test_a_folder_has_one_writer(tmp_path):
    with only_writer(tmp_path), pytest.raises(InputError, match="another process"):  # noqa: SIM117
        with only_writer(tmp_path):
            pass
    with only_writer(tmp_path):
        assert (tmp_path / ".lock").exists()


def test_changed_settings_are_named(tmp_path):
    earlier = {"model": "a" * 64, "relax": {"fmax": 0.01, "steps": 3}, "modes": ["sp"], "done": 1}
    assert changes(earlier, {"modes": ("sp",), "relax": {"steps": 3, "fmax": 0.01}}) == {}
    assert changes(earlier, {"relax": {"fmax": 0.01}}) == {"relax.steps": 3}
    now = {"model": "b" * 64, "relax": {"fmax": 0.02, "steps": 3}}
    with pytest.raises(InputError, match=r"another model, relax\.fmax=0\.01: start again"):
        require_same(tmp_path, earlier, now, "start again")


def test_a_record_takes_each_later_step_once():
    steps = {1: lambda old: old | {"x": old["x"] + 1}, 2: lambda old: old | {"x": 10 * old["x"]}}
    assert [upgrade({"format": n, "x": 1}, steps, "f")["x"] for n in (1, 2, 3)] == [20, 10, 1]
    with pytest.raises(InputError, match="upgrade eform"):
        upgrade({"format": 4}, steps, "f")
