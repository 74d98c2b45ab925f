"""Cut a few nodes out of a model, on which a rule goes wrong just as it did on the whole."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx.parser
import onnx.printer
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from zoosmith.optimizer.driver.pipeline import Pipeline, run_pass
from zoosmith.optimizer.errors import ModelError, RuleError
from zoosmith.optimizer.files.encode import encode_alone, encode_tensor
from zoosmith.optimizer.files.reading import load
from zoosmith.optimizer.files.writing import save
from zoosmith.optimizer.ir import Dim, Model
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.rewrite import Rewriter
from zoosmith.optimizer.rewrite.passes import Pass

_MAX_WEIGHT_BYTES = 32 * 1024
_MAX_NODES = 40
_MAX_TRIES = 24
_MAX_SYMBOLS = 16
_CONTEXTS = (0, 1, 3)
"""How many layers of the nodes above are taken along, since a rule may look further than it rewrites."""


def reproduce(model: Model, pass_: Pass, rule: str, options: Options) -> str:
    """A model in ONNX text that was seen to fail, or nothing. `model` is as the pass found it, and is used up."""
    record = _GraphCopy(model)
    sites = [*_sites(model, pass_, rule, options)]
    cuts = (record.cut(record.widened(site, layers)) for layers in _CONTEXTS for site in sites)
    # In a cut, dimensions have one name because they were known to be equal.
    options = replace(options, input_shapes={}, equal_dims=frozenset(f"d{number}" for number in range(_MAX_SYMBOLS)))
    # The search handles what a faulty rule left behind. Whatever goes wrong in it must not cost the repair.
    with suppress(Exception):
        texts = dict.fromkeys(onnx.printer.to_text(cut) for cut in cuts if cut is not None)
        return next(text for text in sorted(texts, key=len)[:_MAX_TRIES] if _fails(text, pass_, options))
    return ""


def _sites(model: Model, pass_: Pass, rule: str, options: Options) -> Iterator[set[int]]:
    """For each place where the rule fired or raised, the ids that the nodes there had before the pass."""
    rewriter, earlier = Rewriter(model, options), len(model.provenance.rewrites)
    try:
        rewriter.run(pass_)
    except Exception:  # which is what we came for
        places = [[rewriter.build.root.id]]
    else:
        places = [rewrite.gone for rewrite in model.provenance.rewrites[earlier:] if rule in (rewrite.rule, pass_.name)]
    sources = {made: ids for rewrite in model.provenance.rewrites[earlier:] for made, ids in rewrite.made}
    for place in places[:_MAX_TRIES]:
        site, waiting = set(), list(place)
        while waiting:
            if (node_id := waiting.pop()) not in site:
                site.add(node_id)
                waiting += sources.get(node_id, ())
        yield site


class _GraphCopy:
    """The graph as it is before a pass changes it."""

    def __init__(self, model: Model) -> None:
        nodes = list(model.graph.walk())
        values = [value for node in model.order for value in (*node, *node.outputs) if value.name]
        self.shell = ModelProto(ir_version=model.shell.ir_version, opset_import=model.shell.opset_import)
        self.nodes = {node.id: encode_alone(node) for node in nodes if not node.bodies}
        self.producers = {value.name: node.id for node in nodes for value in node.outputs if value.name}
        self.readers = {value.name: {reader.id for reader, _ in value.uses} for value in values}
        self.tensors = {value.name: value.tensor for value in values if value.tensor is not None}
        self.facts = {value.name: (value.dtype, value.dims) for value in values}

    def widened(self, site: set[int], layers: int) -> set[int]:
        for _ in range(layers):
            site = site | {self.producers.get(name, -1) for node in self._protos(site) for name in node.input}
        return site & self.nodes.keys()

    def cut(self, site: set[int]) -> ModelProto | None:
        nodes = self._protos(site)
        made = [name for node in nodes for name in node.output if name]
        read = [
            name for name in dict.fromkeys(name for node in nodes for name in node.input) if name and name not in made
        ]
        weights = {name: self.tensors[name] for name in read if name in self.tensors}
        if not 0 < len(nodes) <= _MAX_NODES or sum(tensor.nbytes for tensor in weights.values()) > _MAX_WEIGHT_BYTES:
            return None
        symbols: dict[Dim, str] = {}

        def declared(name: str) -> ValueInfoProto:
            dtype, dims = self.facts[name]
            shape = [d if isinstance(d, int) else symbols.setdefault(d, f"d{len(symbols)}") for d in dims or ()]
            return helper.make_tensor_value_info(name, dtype, None if dims is None else shape)

        inputs = [declared(name) for name in read if name not in weights]
        outputs = [declared(name) for name in made if self.readers[name] - site]
        graph = GraphProto(name="reproducer", node=nodes, input=inputs, output=outputs)
        graph.initializer.extend(encode_tensor(name, tensor) for name, tensor in weights.items())
        model = ModelProto(graph=graph)
        model.MergeFrom(self.shell)
        return model

    def _protos(self, site: Iterable[int]) -> list[NodeProto]:
        return [proto for node_id, proto in self.nodes.items() if node_id in site]


def _fails(text: str, pass_: Pass, options: Options) -> bool:
    from zoosmith.optimizer.verify import verify

    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "before.onnx"), Path(folder, "after.onnx")
        try:
            before.write_bytes(onnx.parser.parse_model(text).SerializeToString())
            model = load(before)
            ours = Pipeline.of().passes
            for each in (ours["prepare"], pass_, ours["finish"]):
                run_pass(model, each, options)
            save(model, after)
            return verify(before, after, equal_dims=options.equal_dims, keeps_names=True).status == "mismatch"
        except RuleError:
            return True
        except (ModelError, onnx.parser.ParseError):  # not every cut is a model, nor has every type a text
            return False
