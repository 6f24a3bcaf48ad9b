"""Likely failures start first."""


def test_what_failed_last_time_and_what_changed_since_go_first(project):
    for name in ["a", "b", "changed", "failed"]:
        project.case(name, run="false" if name == "failed" else "true", cards=0)
    project.commit()
    project.run(cards="virtual:1")
    project.run(filter="b", cards="virtual:1")
    project.write("cases/changed/kernel.cpp", "")
    assert set(project.listed(cards="virtual:1", jobs=4)[:2]) == {"failed", "changed"}
