"""The benchmark harness: `python -m solvers_bench --help`.

Every comparison follows the same rules. One evaluator scores all coefficients (`evaluator`). Each
peer's tolerance is swept, and its fastest accurate run counts (`sweep`). Every run has its own
process, the same threads, and caps on time and memory (`runner`), and is timed in the same way
(`measure`). To add a problem or a contestant, declare it in `problems` or `contestants`.
"""
