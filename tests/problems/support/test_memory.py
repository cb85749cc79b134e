"""The memory that a solve may use is read from the process's own control group."""

from types import SimpleNamespace

import psutil
import pytest

from marginratio import TooLargeError
from marginratio.problems.support import memory

GB, V1_UNLIMITED = 10**9, 9223372036854771712
V2 = "30 24 0:26 {top} {at} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "40 36 0:36 {top} {at} rw,relatime - cgroup cgroup rw,cpuset,memory"
OTHERS = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n37 36 0:33 / /cpu rw - cgroup cgroup rw,cpu\n"


@pytest.fixture(autouse=True)
def a_64_gb_machine_with_1_gb_in_use(tmp_path, monkeypatch):
    process = SimpleNamespace(
        memory_info=lambda: SimpleNamespace(rss=GB), rlimit=lambda _: [psutil.RLIM_INFINITY]
    )
    monkeypatch.setattr(psutil, "Process", lambda: process)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GB))
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)


LAYOUTS = {
    "own group": (V2, "/", "0::/jobs/7", {"jobs": "max", "jobs/7": 4 * GB, "jobs/8": GB}, 3),
    "ancestor": (V2, "/", "0::/jobs/7/step", {"jobs": 5 * GB, "jobs/7/step": 9 * GB}, 4),
    "container": (V2, "/", "0::/", {".": 2 * GB}, 1),
    "colon in the name": (V2, "/", "0::/pod:7", {"pod:7": 6 * GB}, 5),
    "no limit": (V2, "/", "0::/jobs/7", {"jobs/7": "max"}, 63),
    "v1": (V1, "/", "5:cpu:/b\n4:cpuset,memory:/a\n0::/", {"a": 8 * GB, "b": 2 * GB}, 7),
    "v1 ancestor": (V1, "/", "4:memory:/a/b", {"a": 3 * GB, "a/b": V1_UNLIMITED}, 2),
    "v1 container": (V1, "/docker/f0", "4:memory:/docker/f0", {".": 7 * GB}, 6),
    "another group's mount": (V1, "/docker/f0", "4:memory:/a", {".": 7 * GB}, 63),
}


@pytest.mark.parametrize(
    ("mount", "top", "groups", "limits", "left"), LAYOUTS.values(), ids=LAYOUTS
)
def test_the_tightest_limit_over_the_process_counts(tmp_path, mount, top, groups, limits, left):
    at = tmp_path / "control groups"
    (tmp_path / "cgroup").write_text(groups + "\n")
    line = mount.format(top=top, at=str(at).replace(" ", r"\040"))
    (tmp_path / "mountinfo").write_text(OTHERS + line + "\n")
    for group, limit in limits.items():
        (at / group).mkdir(parents=True, exist_ok=True)
        name = "memory.max" if mount == V2 else "memory.limit_in_bytes"
        (at / group / name).write_text(f"{limit}\n")
    assert memory.usable_memory() == left * GB
    with pytest.raises(TooLargeError, match=rf"and {left}\.0 GB is usable"):
        memory.require_memory(left * GB + 1, "This", "Use less.")


def test_without_control_groups_the_machine_is_the_limit():
    assert memory.usable_memory() == 63 * GB
