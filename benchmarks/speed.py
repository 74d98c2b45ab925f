"""How much faster than its original a result runs."""

from collections.abc import Mapping

from printing import paragraph
from race import Race, print_failures
from scores import Column, Scores, behind, columns, most
from tools import DEFAULT, OPSET_23, ORT_BASIC, ORT_CPU, ORT_TRANSFORMERS, PEERS

OURS = {"zoosmith": DEFAULT, "`--opset 23`": OPSET_23, "`ort-cpu`": ORT_CPU}
RIVALS = (*PEERS, ORT_BASIC, ORT_TRANSFORMERS)
TIMED = dict.fromkeys((*OURS.values(), *RIVALS), 1)


def print_table(races: list[Race]) -> None:
    *ours, peer = everyone = columns("{:.2f}x", *OURS, "Best peer")
    scores = Scores(*everyone)
    for race in races:
        scores.add(race.name, *map(race.speed_up, OURS.values()), most(map(race.speed_up, RIVALS)))
    leads = {column: column.over(peer) for column in ours}
    scores.add_means("Geometric mean", {column: column.figures for column in everyone})
    scores.add_means("Lead, geometric mean", leads)
    print_losses(leads)
    print_failures(races, TIMED)


def print_losses(leads: Mapping[Column, Mapping[str, float]]) -> None:
    """A loss that rounds to 1.00x is a tie."""
    rounded = {column: {name: round(lead, 2) for name, lead in each.items()} for column, each in leads.items()}
    paragraph(*(behind(f"with {column.title}", each) for column, each in rounded.items()))
