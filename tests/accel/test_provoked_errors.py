"""The asc-devkit preset lets only those samples pass that provoke a runtime error on purpose."""


def test_only_the_samples_that_assert_on_purpose_pass_after_an_exception(project):
    expected = {
        "01_simd_cpp_api/01_utilities/09_log": "PASS",
        "03_simt_api/01_utilities/09_log": "PASS",
        "03_simt_api/01_utilities/01_assert": "PASS",
        "01_simd_cpp_api/01_utilities/01_assert": "FAIL",
    }
    for case in expected:
        project.runner(case, "scripts/presmoke/cases", run="echo code=507035 EZ9999: Inner Error!")
    assert project.run(retries=0).assert_all_agree(1).statuses == expected
