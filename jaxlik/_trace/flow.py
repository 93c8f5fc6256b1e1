"""Which values of a program are computed from which others, through loops and branches too."""

from collections.abc import Callable, Iterable

from jaxlik._trace.program import Program, Step, Value


def dependents(program: Program, sources: Iterable[Value], passes: Callable[[Step], bool] | None = None) -> set[Value]:
    """The sources and all that is computed from them, by any steps or only by those that `passes` accepts."""
    found, count = set(sources), -1
    links = [link for step in program.walk() if step.bodies or not passes or passes(step) for link in _links(step)]
    while count < len(found):  # a loop hands its results back to its own inputs
        count = len(found)
        for inputs, outputs in links:
            if not found.isdisjoint(inputs):
                found.update(outputs)
    return found


def _links(step: Step) -> list[tuple[list[Value], list[Value]]]:
    """Pairs of some values and those that are computed from them."""
    match step.name:
        case "scan":
            (body,), first = step.bodies, step.params["constants"]
            handed_back = zip(body.outputs[: step.params["carries"]], body.inputs[first:], strict=False)
            pairs = [*zip(step.inputs, body.inputs, strict=True), *zip(body.outputs, step.outputs, strict=True)]
            return [([a], [b]) for a, b in (*pairs, *handed_back)]
        case "while":
            (test, body), split, count = step.bodies, step.params["cond_nconsts"], len(step.outputs)
            carries = body.inputs[-count:]
            pairs = [*zip(step.inputs, [*test.inputs[:split], *body.inputs], strict=True)]
            pairs += [*zip(body.outputs, carries, strict=True), *zip(carries, test.inputs[split:], strict=True)]
            pairs += zip(carries, step.outputs, strict=True)
            return [*(([a], [b]) for a, b in pairs), (test.outputs, step.outputs)]
    into_bodies = [pair for body in step.bodies for pair in zip(step.inputs[::-1], body.inputs[::-1], strict=False)]
    from_bodies = [(body.outputs, step.outputs) for body in step.bodies]
    return [*(([a], [b]) for a, b in into_bodies), *from_bodies, (step.inputs, step.outputs)]
