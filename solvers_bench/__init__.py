"""The benchmark harness: `convexlearn bench --help`.

A method is one way to solve a problem: one of our routes, or a baseline from another library. The
command line and the reports call it a contestant.

Every comparison follows the same rules. One evaluator scores all coefficients (`evaluator`). Each
baseline's tolerance is swept, and its fastest accurate run counts (`sweep`). Every library has its
own process, the same threads, and caps on time and memory (`runner`), and is timed in the same way
(`measure`). To add a problem, declare it in `catalogue`. To add a baseline, write a file in
`methods`.
"""
