"""What came of optimizing a model, and the report that says so."""
