"""Finding, naming and confirming slices. Arrays come in and records go out: there is no Ray and no file here.

A default audit runs `sampling`, `projection` and `propose` (LADDER, sections 2.1 and 2.2) and `subgroups` (the
subgroups paper, sections 3.2 and 3.3). Then `causes` tests the `attributes` by `max_t`, selects their `effects`, and
groups them with the subgroups that `confirm` passes. The finders in `baselines` run only on request.
"""
