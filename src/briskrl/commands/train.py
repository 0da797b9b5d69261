"""Training, from what the user asked for to a finished run folder."""

import os
from contextlib import ExitStack, closing

from briskrl.build import model
from briskrl.build.assembly import one_thread, ready_pool, start_pool
from briskrl.build.layout import has_cuda
from briskrl.build.saved import policy_state
from briskrl.commands.evaluate import run_test
from briskrl.commands.prepare import Plan, folder_for, prepare
from briskrl.commands.session import Callback, Session
from briskrl.core.arrays import Arrays
from briskrl.core.errors import InputError
from briskrl.core.results import Run
from briskrl.envs import sources
from briskrl.kernels.jit import announcing_compilation
from briskrl.runs import checkpoints
from briskrl.settings import files
from briskrl.settings.layers import Config, Layer
from briskrl.settings.resolve import Request
from briskrl.training.clock import Clock
from briskrl.training.display import Display
from briskrl.training.evaluation import Evaluator
from briskrl.training.judge import Judge
from briskrl.training.loop import Loop
from briskrl.training.player import Player
from briskrl.training.recorder import Recorder


def train(
    flags: Layer,
    config_path: str | os.PathLike[str] | None,
    out: str | os.PathLike[str] | None,
    encoder: model.EncoderFactory | None,
    callback: Callback | None,
    quiet: bool,
    started: float,
    section: str | None = None,
    cluster: str | None = None,
) -> Run:
    if section is not None and config_path is None:
        raise InputError("--section picks a part of a config file: name the file with --config.")
    config = Config(Layer({})) if config_path is None else files.read(config_path, section)
    request = Request([config.layer, flags])
    if request.env is None:
        raise InputError("name an environment, such as CartPole-v1 or PongDeterministic-v4.")
    folder = folder_for(request, sources.name_of(request.env), out)
    if config.prefers_cuda and not config.test and "device" not in request.values:
        request.values["device"] = "cuda" if has_cuda() else "cpu"
        if request.values["device"] == "cpu":
            config.notes.append(
                f"{config_path}: device is cuda, but there is no GPU. Using the CPU."
            )

    with ExitStack() as stack:
        display = stack.enter_context(closing(Display(quiet)))
        stack.enter_context(announcing_compilation(display.say))
        for note in config.notes:
            display.say(note)
        if config.test:
            return run_test(config.test, request, folder, encoder, display)
        plan = prepare(request, folder, encoder, stack, cluster)
        loop = assemble(plan, Clock(started), stack)
        display.say(plan.describe())
        return Session(plan, loop, display, callback).run()


def assemble(plan: Plan, clock: Clock, stack: ExitStack) -> Loop:
    """Builds every part, and only then the run folder: a part that fails leaves nothing behind."""
    recipe, layout = plan.recipe, plan.layout
    settings, task = recipe.settings, recipe.task
    pool = stack.enter_context(closing(start_pool(recipe, layout)))
    stack.enter_context(one_thread(layout.engine))
    algorithm = recipe.algorithm(layout)

    player = Player(recipe.spec, model.network(recipe.spec, layout.engine, recipe.encoder))
    # If the acting kernels need compiling, it happens here once, and not in every worker.
    player.advance()
    player.decide()
    evaluator = Evaluator(plan.env, player, settings.env, task.reward_threshold, settings.run.seed)

    def keep(parameters: Arrays) -> None:
        checkpoints.write(plan.folder.best, policy_state(recipe.spec, task.interface, parameters))

    pace = layout.parallelism / recipe.effort
    target = settings.limits.target if recipe.spec.head != "policy" else None
    judge = Judge(evaluator, settings.evaluation, task.is_deterministic, pace, keep, target)
    pool = ready_pool(pool, recipe, layout, stack)
    plan.folder.create(files.to_toml(settings))
    recorder = Recorder(plan.folder, algorithm.signals, clock, settings.run.env_list or ())
    stack.callback(recorder.close)
    flow = (int(settings.algorithm.is_asynchronous), settings.depth)
    return Loop(recipe.spec, pool, algorithm, recorder, judge, settings.limits, clock, *flow)
