"""Reads the subscripts of `np.einsum` while compiling."""

from typing import NamedTuple

from bytecode_frontend.markers import runs_natively

runs_natively(__name__)

Axes = tuple[int, ...]


class Contraction(NamedTuple):
    """Each operand is transposed by its `axes` and gains its `added` ones, so that all have the same."""

    axes: tuple[Axes, ...]
    added: tuple[Axes, ...]
    summed: Axes
    result_axes: Axes
    is_matrix_product: bool


def contraction(subscripts: object, ranks: Axes) -> Contraction | None:
    """None for what is left to NumPy: views, diagonals, and anything that it would reject."""
    if not isinstance(subscripts, str):
        return None
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if (
        len(terms := given.split(",")) != len(ranks)
        or not given.replace("...", "").replace(",", "").isalpha()
    ):
        return None
    spans = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    digits = "0123456789"[: max(spans)]  # they name the axes of an ellipsis
    terms = [
        term.replace("...", digits[len(digits) - span :]) for term, span in zip(terms, spans, strict=True)
    ]
    letters = "".join(terms)
    single = "".join(sorted(x for x in letters if letters.count(x) == 1 and x.isalpha()))
    result = wanted.replace("...", digits) if arrow else digits + single
    summed = [x for x in dict.fromkeys(letters) if x not in result]
    are_plain = all(
        len(set(x)) == len(x) == n for x, n in zip([*terms, result], [*ranks, len(result)], strict=True)
    )
    if not (are_plain and {*digits} <= {*result} <= {*letters} and (summed or len(terms) > 1)):
        return None
    # The innermost loop should step along the last axis of each operand that it moves in.
    innermost = min(reversed(letters), key=lambda x: sum(x in term[:-1] for term in terms))
    order = [*(x for x in (*result, *summed) if x != innermost), innermost]
    kept = [x for x in order if x in result]
    own = [{*term} & {*result} - {*"".join(other for other in terms if other is not term)} for term in terms]
    return Contraction(
        tuple(tuple(term.index(x) for x in order if x in term) for term in terms),
        tuple(tuple(at for at, x in enumerate(order) if x not in term) for term in terms),
        tuple(map(order.index, summed)),
        tuple(map(kept.index, result)),
        bool(summed) and sum(map(bool, own)) > 1,
    )
