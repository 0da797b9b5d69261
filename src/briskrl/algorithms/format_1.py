"""Format 1 described a policy by the kind of its algorithm. This gives it heads."""

from briskrl.core.arrays import State
from briskrl.core.specs import POLICY, VALUE

_KEPT = ("parts", "actions", "network", "stack", "differences", "memory")


def migrate_spec(old: State) -> State:
    """The weights are in the same order in both formats."""
    choices, continuous = old["actions"]["choices"], old["actions"]["continuous"]
    kind, value_name, value_outputs, columns = old.get("head", "policy"), VALUE, 1, []
    if kind == "policy" and choices:
        distribution = {"kind": "categorical", "choices": choices}
    elif kind == "policy":
        distribution = {"kind": "gaussian", "size": continuous}
    elif kind == "future":
        future, size = old["future"], len(old["future"]["names"])
        distribution = future | {"kind": "goal_greedy", "choices": choices[0]}
        value_name, value_outputs = "expectation", size * len(future["time_weights"])
        columns = [
            {"name": "measurement", "size": size, "dtype": "float64"},
            {"name": "goal", "size": size, "is_input": future["takes_goal"]},
        ]
    else:
        distribution = {"kind": "epsilon_greedy", "choices": choices[0]}
    outputs = (sum(choices) + continuous) * value_outputs
    heads = [{"name": POLICY, "hidden": old["hidden"], "outputs": outputs}]
    if kind != "q":
        heads.append({"name": value_name, "hidden": old["value_hidden"], "outputs": value_outputs})
    return {key: old[key] for key in _KEPT} | {
        "heads": [head | {"activation": old["activation"]} for head in heads],
        "free_weights": continuous,
        "columns": columns,
        "distribution": distribution,
    }
