"""The nodes that are left in a result, and those that ONNX Runtime executes after its own optimization."""

from printing import paragraph
from race import Race, print_failures
from scores import Scores, behind, columns, least
from tools import DEFAULT, ONNXSIM_23, OPSET_23, ORT_BASIC, PEERS

RIVALS = (*PEERS, ORT_BASIC)


def print_table(races: list[Race]) -> None:
    _, ours, peer, ours_23, peer_23 = left = columns(
        "{}", "Nodes", "zoosmith", "Best peer", "`--opset 23`", "Best peer"
    )
    original_run, ours_run, peer_run = executed = columns("{}", "Executed", "zoosmith", "Best peer")
    scores = Scores(*left, *executed)
    for race in races:
        scores.add(
            race.name,
            race.original.graph.nodes,
            race.nodes(DEFAULT),
            least(map(race.nodes, RIVALS)),
            race.nodes(OPSET_23),
            least(map(race.nodes, (*RIVALS, ONNXSIM_23))),
            race.original.graph.executed,
            race.executed(DEFAULT),
            least(map(race.executed, RIVALS)),
        )
    leads = {ours: peer.over(ours), ours_23: peer_23.over(ours_23), ours_run: peer_run.over(ours_run)}
    scores.add_means("Lead, geometric mean", leads)
    paragraph(
        behind("in nodes", leads[ours]),
        behind("in nodes with `--opset 23`", leads[ours_23]),
        behind("the best peer in executed nodes", leads[ours_run]),
        behind("the original in executed nodes", original_run.over(ours_run)),
    )
    print_failures(races, (DEFAULT, OPSET_23, *RIVALS, ONNXSIM_23))
