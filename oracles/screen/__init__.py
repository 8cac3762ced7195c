"""The fast path of `assert_accurate`: a formula's value, with a lower bound of its budget.

What is within that floor is within the budget. The screen rejects nothing: all else is for the
oracle's full bounds to decide.
"""
