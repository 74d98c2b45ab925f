"""Symbolic dimensions, held against real runs."""


def size_in_run(dim, sizes):
    """None for a dimension that is not a polynomial in the inputs' dimensions."""
    if isinstance(dim, int):
        return dim
    total = 0
    for monomial, term in dim.terms:
        for atom in monomial:
            args = [size_in_run(arg, sizes) for arg in atom.args]
            if atom.kind in ("min", "max", "floor") and None not in args:
                term *= args[0] // args[1] if atom.kind == "floor" else {"min": min, "max": max}[atom.kind](args)
            elif atom in sizes:
                term *= sizes[atom]
            else:
                return None
        total += term
    return total
