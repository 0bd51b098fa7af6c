import json

import pytest

from report_samples import result, run_command, saved_run
from stepbench.store.anonymiser import Anonymiser
from stepbench.store.format import extra_info
from stepbench.store.format.reader import read_run

SECRETS = ("zaphod", "heartofgold", "magrathea", "/home/", "towels")


@pytest.fixture
def private_run(tmp_path):
    comparison = {"verdict": "same", "ratio": 1.0, "baseline": "/home/zaphod/towels/0001.json"}
    results = [
        result("hf:/home/zaphod/towels/net", info={"comparison": comparison, "warnings": ["zaphod is busy"]}),
        result("hf:/mnt/towels/net", ms=50) | {"params": {"case": {"path": "/home/zaphod/towels/a.py"}}},
    ]
    path = saved_run(
        tmp_path / "zaphod/heartofgold.json",
        results,
        unmeasured=[("test_eval[a-cpu-fp32]", "error", r"C:\Users\Zaphod\towels\a.py failed on HeartOfGold")],
        machine={
            "node": "heartofgold.magrathea.org",
            "variables": {"TRITON_CACHE_DIR": "/home/zaphod/.triton"},
        },
        commit_info={"id": "abc", "project": "towels", "branch": "zaphod/wip"},
    )
    document = json.loads(path.read_text())
    document["stepbench"]["options"] = {"models_dir": ["/home/zaphod/towels/models"]}
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("output", ["a.html", "a.md", "a.csv", "a.svg", "a.json", "a.json --share"])
def test_no_output_names_a_host_a_user_or_a_home(tmp_path, private_run, output):
    name, *options = output.split()
    run_command(private_run, "-o", tmp_path / name, *options)
    text = (tmp_path / name).read_text().lower()
    assert "/net" in text
    assert [secret for secret in (*SECRETS, str(tmp_path).lower()) if secret in text] == []


def test_the_shared_copy_is_the_same_run(tmp_path, private_run):
    run_command(private_run, "-o", tmp_path / "copy.json", "--share")
    original, copy = read_run(private_run), read_run(tmp_path / "copy.json")
    assert [m.samples for m in copy.measurements] == [m.samples for m in original.measurements]
    assert [o.status for o in copy.outcomes] == ["measured", "measured", "error"]
    assert len({extra_info.of(m)["model"] for m in copy.measurements}) == 2
    assert all(extra_info.of(m)["model"] in m.name for m in copy.measurements)


@pytest.mark.parametrize("host", ["cuda", "resnet50", "card", "images", "train", "measured"])
def test_a_host_named_like_a_result_changes_no_result(tmp_path, host):
    path = saved_run(tmp_path / "run.json", [result()], machine={"node": host})
    run_command(path, "-o", tmp_path / "copy.json", "--share")
    copy = read_run(tmp_path / "copy.json")
    (before,), (after,) = read_run(path).measurements, copy.measurements
    assert (after, copy.environment["node"]) == (before, "<host1>")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/scratch/lab/ford/a.py", line 3', 'File "<dir1>/a.py", line 3'),
        (r"C:\Users\Ford Prefect\x\a.py by Ford Prefect", r"<dir1>\a.py by <user>"),
        (r"D:\work\x\a.py", r"<dir1>\a.py"),
        ("-I/Users/ford/include", "-I<dir1>/include"),
        ("/home/ford", "<dir1>"),
        ("~/x/a.py:/data/x/b", "<dir1>/a.py:<dir2>/b"),
        ("/mnt/Acme Merger, 2026 (old)/Bob's runs/a.py:3", "<dir1>/a.py:3"),
        ("/home/Ford Prefect/My Models/a.py by Ford Prefect", "<dir1>/a.py by <user>"),
        (r"D:\Secret Plans\x y\a.py", r"<dir1>\a.py"),
        ("/data/a.py ran at 12 images/s", "<dir1>/a.py ran at 12 images/s"),
        ("no route to 10.1.2.3:29500, [fe80::1a2b]:80", "no route to <host2>:29500, [<host3>]:80"),
        ("tcp://gpu7:29500 and gpu8.lab.example:29500", "tcp://<host2>:29500 and <host3>:29500"),
        ("needs torch>=2.9.0.1, cublas==12.8.4.1", "needs torch>=2.9.0.1, cublas==12.8.4.1"),
        ("aten::add at Loops.cpp:1234, 12:30:05, cuda:0", "aten::add at Loops.cpp:1234, 12:30:05, cuda:0"),
        ("12 images/s, see https://a.org/b/c", "12 images/s, see https://a.org/b/c"),
        ("read /sys/devices/system/cpu/smt", "read /sys/devices/system/cpu/smt"),
    ],
)
def test_paths_and_addresses(text, expected, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "workbench")
    assert Anonymiser([]).text(text) == expected


def test_one_runs_host_changes_nothing_of_anothers(tmp_path):
    failed = [("test_eval[a-cpu-fp32]", "error", "the desktop took the GPU")]
    runs = [
        read_run(saved_run(tmp_path / f"{node}.json", [result()], unmeasured=failed, machine=machine))
        for node in ("Desktop", "den")
        for machine in [{"node": node, "release": "6.6.28-desktop-1", "driver_version": "32.0.15.61"}]
    ]
    first, second = map(Anonymiser(runs).run, runs)
    assert [run.machine.node for run in (first, second)] == ["<host1>", "<host2>"]
    assert first.machine.versions == second.machine.versions == runs[0].machine.versions
    assert [run.outcomes[1].reason for run in (first, second)] == ["the <host1> took the GPU", failed[0][2]]


def test_the_shared_copy_has_no_free_text_and_no_unlisted_field(tmp_path):
    comparison = {"verdict": "slower", "ratio": 2.0, "baseline": "towels", "notes": ["towels"]}
    info = {"comparison": comparison | {"failures": ["towels"]}, "warnings": ["noisy: towels", "towels"]}
    path = saved_run(
        tmp_path / "run.json",
        [result(info=info | {"built": "Towels", "towels": 1}) | {"options": {"a": "towels"}}],
        unmeasured=[("test_eval[a-cpu-fp32]", "error", "out of towels")],
        machine={"packages": {"towels": "1.0"}, "owner": "towels"},
        commit_info={"id": "ab12" * 10, "branch": "towels"},
        towels=1,
    )
    run_command(path, "-o", tmp_path / "copy.json", "--share")
    assert "towels" not in (tmp_path / "copy.json").read_text().lower()
    copy = read_run(tmp_path / "copy.json")
    assert [outcome.failed for outcome in copy.outcomes] == [True, True]
    assert (copy.outcomes[0].comparison.ratio, copy.measurements[0].warnings[0].kind) == (2, "noisy")
    assert (copy.commit, copy.saved_at) == (read_run(path).commit, read_run(path).saved_at)
