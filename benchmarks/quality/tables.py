"""The figures as Markdown: a mean over the draws, and their standard deviation."""

from collections.abc import Iterator

import pandas as pd

SMALL_GROUP = 100  # test images. Below it, the minimum over all groups is mostly luck


def tables(figures: pd.DataFrame) -> Iterator[str]:
    for part, rows in figures.groupby("part", sort=False):
        yield markdown({"repairs": repairs, "finders": finders, "language": language}[part](rows))


def repairs(rows: pd.DataFrame) -> pd.DataFrame:
    """A case of small groups has each class's worst too, and that is the one that counts towards the average."""
    keys, columns = ["method", "groups"], {}
    small = rows.groupby("case").smallest_group.transform("min") < SMALL_GROUP
    rows = rows.assign(small=small, figure=rows.worst_group.mask(small, rows.worst_group_per_class))
    for case, some in rows.groupby("case", sort=False):
        columns[case] = spread(some.groupby(keys).worst_group, 1)
        if some.small.any():
            columns[f"{case}, per class"] = spread(some.groupby(keys).worst_group_per_class, 1)
    averages = rows.groupby([*keys, "case"])[["figure", "mean"]].mean().groupby(keys).mean()
    table = pd.DataFrame(columns).assign(**{"Average": averages.figure, "Mean accuracy": averages["mean"]})
    table = table.sort_values("Average", ascending=False).round(1).reset_index()
    return table.sort_values("groups", key=lambda groups: groups == "true groups", kind="stable")


def finders(rows: pd.DataFrame) -> pd.DataFrame:
    cases = {case: spread(some.groupby("method").precision_at_10, 2) for case, some in rows.groupby("case", sort=False)}
    titles = {
        "precision_at_10": "Precision@10",
        "precision_at_10_proposed": "Of all proposed",
        "acc_gap": "AccGap",
        "slices": "Slices",
    }
    averages = rows.groupby(["method", "case"])[list(titles)].mean().groupby("method").mean().rename(columns=titles)
    table = pd.DataFrame(cases).join(averages).sort_values("Precision@10", ascending=False)
    return table.round(2).round({"Slices": 1}).reset_index()


def language(rows: pd.DataFrame) -> pd.DataFrame:
    titles = {"rmse_class": "RMSE by class alone", "rmse_attributes": "By attributes", "rmse_words": "By words"}
    titles |= {"spearman": "Spearman", "pearson": "Pearson"}
    by_case = rows.groupby("case", sort=False)
    return pd.DataFrame({title: spread(by_case[name], 2) for name, title in titles.items()}).reset_index()


def spread(grouped: "pd.api.typing.SeriesGroupBy", digits: int) -> pd.Series:
    return grouped.agg(lambda one: f"{one.mean():.{digits}f}" + f" ± {one.std():.{digits}f}" * int(one.count() > 1))


def markdown(table: pd.DataFrame) -> str:
    table = table.rename(columns={"method": "Method", "groups": "Groups", "case": "Case"})
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in row) + " |" for row in rows)
