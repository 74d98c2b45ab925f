"""How long tuning takes, and whether its gain holds on an input of another shape than it saw."""

from printing import paragraph
from race import Race, print_failures
from scores import Column, Scores, columns
from tools import ORT_CPU

TIMED = {ORT_CPU: 2}


def print_table(races: list[Race]) -> None:
    seen, unseen = columns("{:.2f}x", "Speed-up", "On the other input")
    scores = Scores(Column("Tuning", "{:.0f} s"), seen, unseen)
    for race in races:
        scores.add(race.name, race.seconds(ORT_CPU), race.speed_up(ORT_CPU), race.speed_up(ORT_CPU, feed=1))
    scores.add_means("Geometric mean", {seen: seen.figures, unseen: unseen.figures})
    if kept := unseen.over(seen):
        worst = min(kept, key=kept.get)
        paragraph(f"At worst, the speed-up on the other input is {kept[worst]:.0%} of that on the first ({worst}).")
    print_failures(races, TIMED)
