"""examples/lab, on its own subject."""

from support.cli import ROOT

LAB = f'bash "{ROOT}/examples/lab/lab.sh" out'


def test_the_lab_makes_only_what_is_approved_and_leaves_a_branch_and_a_report(ag):
    ag.env["XDG_CACHE_HOME"] = str(ag.cwd / "cache")
    ag.shell(LAB, status=8)
    ag.env |= {"AG_DIR": str(ag.cwd / "out" / "store"), "AG_RUN": (ag.cwd / "out" / "run").read_text().strip()}
    assert {source["title"] for source in ag.objects("--kind", "source").values()} >= {"NOTES.md", "plural.py"}
    assert ag.objects("--kind", "fix") == {}
    ag("approve", "p1", "--by", "operator")
    ag.shell(LAB, status=8)
    ag("reject", "p2", "--reason", "not now")
    result = ag.shell(LAB).json
    assert result["verdicts"] == ["promoted", "not approved"]
    assert ag.shell(f"git -C out/plural show {result['branch']}:plural.py | python - fox").out == "foxes\n"
    assert ag.shell("python out/plural/plural.py fox").out == "foxs\n"
    report = (ag.cwd / "out" / "report.md").read_text()
    assert all(part in report for part in ("model is scripted", "NOTES.md, claim#1", "| held-out | 32 | 0.469 | 0.812"))
    assert "not now" in report
    assert "peach" not in str(ag.events("--type", "llm.requested"))  # a held-out case
