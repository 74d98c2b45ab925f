from tests.install.project import run_main_job


def test_the_main_job_runs_on_the_lowest_versions(lowest_python, tmp_path):
    run_main_job(lowest_python, tmp_path)
