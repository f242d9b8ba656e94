"""Repairing the classifier. Arrays and modules come in and results go out: there is no Ray and no file here.

A default audit starts at `select` and trains `heads.adjusted`. LADDER's repairs (section 2.3) are in
`heads.balanced_sets`, and the subgroups paper's (section 3.4) in `backbone`. `baselines` runs only on request.
"""
