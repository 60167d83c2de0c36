"""Running the same code with replay off and on, in one process."""

import contextlib

import pullback as torch
from pullback._core.replay import policy


@contextlib.contextmanager
def replay(mode):
    """`mode` is "off", "on" or "always"."""
    before = policy.mode
    policy.set_mode(policy.Mode[mode.upper()])
    torch.replay.reset()
    try:
        yield
    finally:
        policy.set_mode(before)


def fingerprint(value):
    """All that a program can tell of a tensor without touching its graph."""
    if isinstance(value, (tuple, list)):
        return [fingerprint(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    bits = value._host.tobytes()
    return bits, value.dtype, value.shape, value.stride(), value.requires_grad, value.is_leaf, value._version


def graph_of(tensor):
    """The names, lines and edges of the nodes behind `tensor`, and what they have saved."""
    nodes, rows = [tensor.grad_fn], []
    for node in nodes:
        if node is not None:
            children = [child for child, _ in node.next_functions]
            nodes += [child for child in dict.fromkeys(children) if child not in nodes]
            sites = [site and (site.file, site.line) for site in (node._site, node._freed_at)]
            saved = [value.array.tobytes() for value in node._values if getattr(value, "array", None) is not None]
            rows.append((node.name(), sites, [nodes.index(child) for child in children], saved))
    return rows


def twins(run, mode="on"):
    """`run()` gives the same with replay as without it. Returns the report."""
    outcomes = []
    for each in ("off", mode):
        torch.manual_seed(0)
        with replay(each):
            outcomes.append(fingerprint([run(), torch.get_rng_state()]))
            report = torch.replay.report()
    assert outcomes[1] == outcomes[0]
    return report


def causes(report):
    return "\n".join(miss.cause for miss in report.misses)
