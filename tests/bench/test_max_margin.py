"""The rows of the max-margin networks."""

from solvers_bench.harness.benchmark_run import Settings
from solvers_bench.suites.max_margin import max_margin_rows


def test_a_corpus_that_is_absent_is_skipped_with_the_reason(tmp_path):
    (row,) = max_margin_rows(Settings(only=["m3n-chunking", "wide-simplex"], data=tmp_path))
    assert row == {"problem": "m3n-chunking", "status": "needs conll2000/train.txt.gz in --data"}
