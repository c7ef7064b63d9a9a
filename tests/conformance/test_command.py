import shlex
from xml.etree import ElementTree

import pytest

from neurun.plugin import installed
from tests.conformance import faulty

pytest_plugins = ["pytester"]

DROPPED = "Conv2D/float32/window/valid"
SOME = ("--case", "Conv2D/*/window/same", "--case", DROPPED, "--case", "*/large_logits", "--dtype", "float32,q*8")


@pytest.fixture
def conformance(cli, monkeypatch):
    def run(backend, *arguments):
        monkeypatch.setitem(installed().backends, "faulty", backend)
        return cli("conformance", "--backend", "faulty", "--in-process", *arguments)

    return run


def test_cpu_passes_everything(cli):
    outcome = cli("conformance", "--backend", "cpu", "--bit-exact", "--json")
    assert [case["detail"] for case in outcome.json["cases"] if case["status"] != "passed"] == []
    assert (outcome.status, outcome.json["bit_exact"]) == (0, True)


def test_a_failure_comes_with_the_case_and_a_command_that_reruns_it(conformance, cli):
    outcome = conformance(faulty.DropsActivation, *SOME, "--threads", 2)
    assert outcome.status == 1
    assert outcome.stdout.endswith("passed: 3, declined: 1, wrong: 1, crashed: 0\n3 passed, 1 failed, 1 skipped\n")
    assert "wanted 0.0" in outcome.stdout
    assert "clamp=(0.0, inf)" in outcome.stdout
    command = shlex.split(outcome.stdout.split("rerun: neurun ")[1].splitlines()[0])
    again = cli(*command, "--json").json
    assert (again["threads"], [(c["name"], c["status"]) for c in again["cases"]]) == (2, [(DROPPED, "wrong")])


def test_reports_in_files(conformance, tmp_path):
    conformance(faulty.DropsActivation, *SOME, "--junit", tmp_path / "j.xml", "--markdown", tmp_path / "m.md")
    suite = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["5", "1", "0", "1"]
    assert suite.find("testcase[failure]").get("name") == DROPPED
    table = (tmp_path / "m.md").read_text()
    assert "| operation | float32 | qint8 | quint8 |" in table
    assert "| Conv2D | 1/2, 1 wrong | 1/1 | 1/1 |\n| Softmax | 0/1 |  |  |" in table


def test_what_a_backend_prints_stays_out_of_the_report(cli, monkeypatch):
    monkeypatch.setitem(installed().backends, "faulty", faulty.Chatters)
    outcome = cli("conformance", "--backend", "faulty", "--case", DROPPED, "--json")
    assert outcome.json["succeeded"]
    assert "claiming" in outcome.stderr


def test_declining_everything_is_not_success(conformance):
    outcome = conformance(faulty.DeclinesEverything, *SOME)
    assert outcome.status == 1
    assert "passed no case" in outcome.stdout


def test_a_lone_case_says_why_it_was_declined(conformance):
    assert "not this one" in conformance(faulty.DeclinesEverything, "--case", DROPPED).stdout


def test_inexact_integers_are_reported(conformance):
    outcome = conformance(faulty.OneStepOff, *SOME)
    assert outcome.status == 0
    assert "integer results: not bit-exact in 2 cases" in outcome.stdout


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        (f"\ufeff# Why\r\n\r\n{DROPPED}  # no activation yet\r\n", 0, "known failures: 1"),
        ("Conv2D/float32/window/v*\nConv2D/qint8/window/valid\n", 0, "known failures: 1"),
        ("Conv2D/float32/window/*\n", 1, "listed as a known failure, but was passed"),
        (f"{DROPPED}\nSoftmax/*", 1, "listed as a known failure, but was declined"),
        (f"{DROPPED}\nConv2D/gone\n", 1, "no case matches Conv2D/gone"),
    ],
)
def test_known_failures_are_strict(conformance, tmp_path, text, status, said):
    (tmp_path / "known.txt").write_bytes(text.encode())
    outcome = conformance(faulty.DropsActivation, *SOME, "--known-failures", tmp_path / "known.txt")
    assert outcome.status == status
    assert said in outcome.stdout + outcome.stderr


def test_filters_combine(cli):
    listed = cli("conformance", "-b", "cpu", "--list", "--op", "Pad,Slice", "--dtype", "q*8", "--sample", 4).stdout
    assert sorted(name.split("/")[:2] for name in listed.split()) == [
        ["Pad", "qint8"], ["Pad", "quint8"], ["Slice", "qint8"], ["Slice", "quint8"],
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--backend", "gpu"], "there is no backend 'gpu'"),
        (["--backend", "cpu", "--op", "Conv2D,Conv3D"], "no operation matches 'Conv3D'"),
        (["--backend", "cpu", "--op", "Softmax", "--dtype", "bool"], "passes all the filters"),
        (["--backend", "cpu", "--option", "speed=11"], "no option 'speed'"),
        (["--backend", "cpu", "--option", "speed"], "NAME=VALUE"),
        (["--backend", "cpu", "--known-failures", "absent.txt"], "cannot read the known failures"),
        (["--backend", "cpu", "--junit", f"{__file__}/report.xml"], __file__),
        (["--backend", "cpu", "--model", "absent.tflite"], "absent.tflite"),
        (["--backend", "cpu", "--shape", "1,2"], "name it with --model"),
        (["--backend", "faulty"], "no such device"),
        (["--backend", "faulty", "--in-process"], "no such device"),
    ],
)
def test_a_run_that_cannot_start_says_why(cli, monkeypatch, arguments, said):
    monkeypatch.setitem(installed().backends, "faulty", faulty.CannotStart)
    outcome = cli("conformance", *arguments)
    assert (outcome.status, outcome.stdout) == (1, "")
    assert said in outcome.stderr


def test_the_suite_as_a_third_partys_pytest_tests(pytester):
    pytester.makefile(".txt", known="Conv2D/qint8/window/valid")
    pytester.makepyfile(
        """
        from neurun.conformance import all_cases, select
        from neurun.conformance.testing import conformance_tests
        from tests.conformance import faulty

        cases = select(all_cases(), names=["Conv2D/*/window/valid", "Conv2D/qint8/window/same", "Softmax/*/large_*"])
        TestFaulty = conformance_tests(faulty.DropsActivation, cases=cases, known_failures="known.txt")
        TestIdle = conformance_tests(faulty.DeclinesEverything, cases=cases[:1])
        """
    )
    outcome = pytester.runpytest_inprocess()
    outcome.assert_outcomes(passed=2, failed=3, xfailed=1, skipped=2)
    outcome.stdout.fnmatch_lines(["*rerun: neurun conformance*", "*declining everything is not success*"])


def test_the_list_as_json(cli):
    arguments = "conformance", "-b", "cpu", "--list", "--op", "Pad"
    assert cli(*arguments, "--json").json == cli(*arguments).stdout.splitlines()


def test_the_report_fits_the_terminal(conformance, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = conformance(faulty.SwapsPadding, "--case", "*/window/*", "--case", "*/seldom").stdout.splitlines()
    assert [line for line in lines if len(line) > 80 and "rerun: " not in line] == []
    assert any("more failures" in line for line in lines)
    assert len(lines) < 70
