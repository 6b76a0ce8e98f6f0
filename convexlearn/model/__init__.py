"""What a fit leaves behind: the `Predictor` protocol, the result, and how both are described.

It knows no family and needs no solver. What users hold, `Model` and its file, is in `fitted`.
"""
