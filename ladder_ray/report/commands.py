"""The commands in a verdict. They are stored with RUN for the run's place, since a run can be moved or shared."""

import re
import shlex

from ladder_ray.run.findings import Findings, Output, RepairResult

_PLACEHOLDER = re.compile(r"(?<=`ladder )([a-z-]+) RUN\b")


def runnable(findings: Findings, run: str) -> Findings:
    """With the run's place in each command, so that it runs as it is shown."""

    def placed(text: str) -> str:
        return _PLACEHOLDER.sub(lambda command: f"{command[1]} {shlex.quote(run)}", text)

    def repair(result: RepairResult) -> RepairResult:
        return result.model_copy(update={"account": placed(result.account)})

    def told(part: Findings | Output) -> dict[str, object]:
        return {"verdict": tuple(map(placed, part.verdict)), "repair": repair(part.repair)}

    outputs = tuple(output.model_copy(update=told(output)) for output in findings.outputs)
    warnings = tuple(map(placed, findings.warnings))
    return findings.model_copy(update=told(findings) | {"outputs": outputs, "warnings": warnings})
