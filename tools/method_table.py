"""Print the table of methods for docs/methods.md, from what they declare."""

import contextlib
import io
import json

from errorbar.cli import main
from errorbar.data.tasks import PIXEL_TASKS, ROW_TASKS, TASKS

_TASK_SETS = {
    TASKS: "all",
    ROW_TASKS: "all but pixels and tokens",
    (*ROW_TASKS, *PIXEL_TASKS): "all but instances and tokens",
    tuple(PIXEL_TASKS): "pixels",
}


def table() -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["methods", "--json"])
    lines = [["Name", "Tasks", "Heads", "Wraps", "Training; prediction", "Captures"], ["---"] * 6]
    for row in json.loads(printed.getvalue())["methods"]:
        tasks = _TASK_SETS.get(tuple(row["tasks"]), ", ".join(row["tasks"]))
        wraps = "yes" if row["wraps"] else "no"
        lines.append(
            [f"`{row['name']}`", tasks, row["head_rule"], wraps, row["cost"], row["captures"]]
        )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


if __name__ == "__main__":
    print(table())
