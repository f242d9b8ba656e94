"""The subgroups paper's discovery: `decomposition` is its section 3.2, and `explanation` its section 3.3."""
