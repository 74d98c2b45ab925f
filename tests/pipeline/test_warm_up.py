import os
from functools import partial

from zoosmith.flows.warm_up import warm_up
from zoosmith.infra.process.pool import borrow
from zoosmith.infra.settings import Settings
from zoosmith.tasks import worker


def test_a_child_that_dies_as_it_warms_up_costs_nothing(site, monkeypatch):
    monkeypatch.setattr(worker, "warm_up", partial(os._exit, 1))
    warm_up(Settings.read(), children=1)
    with borrow(__name__) as child:
        assert child.process.poll() is None
