"""Finding the causes of errors. Arrays come in and records go out: there is no Ray and no file here.

The `sources` propose attributes. `selection` tests them by `max_t`, and `slice_test` counts their errors. Then `naming`
gives them words, and `merge` says each cause once. `causes` runs those steps in order.
"""
