"""The family `auto`: several models, bagged over folds and blended."""

MEMBERS = {
    "networks": "networks:NetworksFitter",
    "linear": "smooth:SmoothFitter",
    "kernel": "smooth:SmoothFitter",
    "ngrams": "text:TextFitter",
    "shallow_trees": "trees:TreesFitter",
    "trees": "trees:TreesFitter",
    "deep_trees": "trees:TreesFitter",
}
"""The `MemberFitter` of each member. `BUDGETS` in spec/models.py says which are fitted, and in what order."""
