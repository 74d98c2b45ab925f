"""`zoosmith.optimize`, `zoosmith.verify` and `zoosmith.run`. Each imports what it needs as it runs."""
