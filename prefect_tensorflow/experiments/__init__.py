"""Cross-validates a spec on all its rows but the test rows, and compares it with the experiment before.

`measuring` is the heavy half of `steps.experiment`. It reads the `rows`, divides them into `folds`, has `fitting` train
and score a model for each, and finds the previous experiment's rows among them by `pairing`. Before that,
`holding_out` finds the test rows, which keep their `sides` although their values were edited.
"""
