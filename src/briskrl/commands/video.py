"""`eval --video` and `eval --watch`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from briskrl.envs.camera import Camera
from briskrl.envs.probe import EnvProbe
from briskrl.envs.task import AnyEnv
from briskrl.insight import video
from briskrl.storage import files
from briskrl.storage.folder import RunFolder
from briskrl.system.user_code import blaming


class Video:
    def __init__(self, folder: RunFolder, file: str | None, is_watched: bool) -> None:
        self.notes: list[str] = []
        self._folder, self._is_watched = folder, is_watched
        self._path = None if file is None else files.destination(file, "--video", (".mp4", ".gif"))
        video.prepare(is_watched)

    @contextmanager
    def of(self, probe: EnvProbe, env: AnyEnv) -> Iterator[Callable[[], None]]:
        """Yields a function that shows how `env`, which plays `probe`, stands now."""
        camera, viewers = Camera(probe), []
        with ExitStack() as stack:
            stack.callback(camera.close)
            if self._is_watched:
                viewers.append(stack.enter_context(video.window(probe.name, camera.fps)))
            if self._path:
                viewers.append(film := stack.enter_context(video.Film(self._path, camera.fps)))
            with blaming(f"starting {probe.name}"):
                env.reset()
            camera.shoot()  # so that what it can't draw is refused before anything is written

            def show() -> None:
                if (picture := camera.shoot()) is not None:
                    for viewer in viewers:
                        viewer(picture)

            yield show
        if not self._path:
            return
        part = f"the first {film.frames:,} frames" if film.dropped else f"{film.frames:,} frames"
        self.notes.append(f"The video, of {part}, is in {self._path}")
        if self._path.resolve().parent != self._folder.root.resolve():
            copy = self._folder.root / f"last-video{self._path.suffix.lower()}"
            with suppress(OSError):  # the run may be someone else's
                files.replace(copy, self._path.read_bytes())
                self.notes.append(f"A copy for `briskrl report` is in {copy}")
