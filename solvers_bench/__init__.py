"""The benchmark harness: `convexlearn bench --help`.

Every comparison follows the same rules. One evaluator scores all coefficients (`evaluator`). Each
peer's tolerance is swept, and its fastest accurate run counts (`sweep`). Every library has its own
process, the same threads, and caps on time and memory (`runner`), and is timed in the same way
(`measure`). To add a problem, declare it in `catalogue`; to add a peer, write a file in
`contestants`.
"""
