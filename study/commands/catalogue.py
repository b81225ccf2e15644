"""`fairtrial list`: what is built in."""

import inspect
import json

from rich.console import Console

from search_spaces.presets import preset_names
from search_spaces.space import Space
from study.console import make_table, say
from trainables.models.build import BUILT_IN_MODELS
from trainables.regularizers import REGULARIZERS
from trainables.tasks import TASKS
from trainables.tasks.generation.task import GANS


def show_catalogue(console: Console) -> None:
    tasks = make_table("task", "data formats", "metrics")
    for name, task in TASKS.items():
        metrics = (f"{key} (lower)" if metric.sign < 0 else key for key, metric in task.metrics.items())
        tasks.add_row(name, ", ".join(task.formats), ", ".join(metrics))
    console.print(tasks)
    for name, method in REGULARIZERS.items():
        serves = [task_name for task_name, task in TASKS.items() if method().needs() <= task.offers]
        say(console, f"{name} ({', '.join(serves)})", "bold")
        say(console, f"  {inspect.getdoc(method)}")
        spaces = {task: Space(method.default_space(TASKS[task].offers)).varying for task in serves}
        for setting, field in method.Settings.model_fields.items():
            ranges = {task: str(space[setting,]) for task, space in spaces.items() if (setting,) in space}
            usual = ranges.get(serves[0])
            searched = f"; searched over {usual}" if usual else ""
            searched += "".join(f" (in {task}: {values})" for task, values in ranges.items() if values != usual)
            say(console, f"  {setting}: {json.dumps(field.default, default=dict)}{searched}")
        say(console)
    say(console, f"Models: {', '.join(BUILT_IN_MODELS)}, any timm name, and transformers' as owner/model.")
    say(console, f"For generation: {', '.join(GANS)}.")
    say(console, f"Presets: {', '.join(preset_names())}.")
