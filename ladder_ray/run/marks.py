"""The causes of a run's present and earlier audits, which the run keeps so that a mark can follow its cause."""

import numpy as np
import pandas as pd

from ladder_ray.core.arrays import Ints, Texts
from ladder_ray.core.marks import AuditCauses, CauseImages, stamp_of
from ladder_ray.run.findings import Findings
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.stages import Stage


def causes_stage(run: RunFolder, stamp: str) -> Stage[AuditCauses]:
    return Stage(run.stages, "marks", AuditCauses, stamp)


def stamp_of_findings(findings: Findings) -> str:
    return stamp_of((cause.id, cause.name, cause.size) for cause in findings.causes)


def read_causes(run: RunFolder, findings: Findings) -> AuditCauses:
    """Those of the audit whose results the run holds."""
    if not findings.causes:
        return AuditCauses(stamp_of_findings(findings), np.empty(0, int), ())
    having = run.read_table("causes").to_pandas().groupby("cause").id
    images = {cause: hashed(ids.to_numpy(object)) for cause, ids in having}
    causes = tuple(
        CauseImages(cause.id, cause.name, cause.output, images.get(cause.id, np.empty(0, int)), cause.key)
        for cause in findings.causes
    )
    return AuditCauses(stamp_of_findings(findings), hashed(run.read_table("images")["id"].to_numpy()), causes)


def hashed(ids: Texts) -> Ints:
    return np.asarray(pd.util.hash_array(ids, categorize=False)).view(np.int64)
