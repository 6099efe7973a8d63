"""Time both pages in Chromium, and watch the server's memory: python benchmarks/pages.py

The night set has `--frames` of 18 megapixels. Two are simulated and ingested without denoising; the others
are hard links to their files under ids of their own, so the server reads and decodes each one afresh,
though from the system's file cache. The `--crops` are likewise rows that share a small shoot's files.

A time runs from the input event to the first animation frame after the answer is on the canvas. The
alternative to the page is to render a frame at full size after each change, which is timed last.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from measuring import timed
from numpy.typing import NDArray
from playwright.sync_api import Browser, Page, sync_playwright

from ispw_tools import build_crops
from ispw_tools.dataset.files import fingerprint
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.isp.orientation import upright_size
from ispw_tools.isp.sliders import Sliders, finish
from ispw_tools.night.development import Development
from ispw_tools.night.frames import load_frames
from ispw_tools.night.ingest import ingest_night
from ispw_tools.simulate.night import NightShot, write_night_shoot
from ispw_tools.simulate.rig import sample_photos, write_rig_shoot

SIZE = (5184, 3456)
HURRIED_FRAMES = 139
LOOK_MS = 1000
"""How long the annotator looks at a frame before acting on it."""

STOPWATCH = """
localStorage["ispw/annotator"] = "benchmark";
let asked = 0;
let answered;
window.expectAnswer = () => {
  window.answer = new Promise((resolve, reject) => {
    answered = resolve;
    setTimeout(reject, 60000, new Error("The page did not answer."));
  });
  answer.catch(() => {});
};
expectAnswer();
for (const type of ["keydown", "pointermove", "change"]) {
  addEventListener(type, (event) => (asked = event.timeStamp), true);
}
new MutationObserver(() => {
  const [from, tell] = [asked, answered];
  requestAnimationFrame(() => tell(performance.now() - from));
}).observe(document, { subtree: true, attributeFilter: ["data-frame", "data-shows"] });
"""
SCROLL = """async (step) => {
  const gaps = [];
  let last = await new Promise(requestAnimationFrame);
  for (let frame = 0; frame < 180; frame++) {
    document.getElementById("grid").scrollTop += step;
    const now = await new Promise(requestAnimationFrame);
    gaps.push(now - last);
    last = now;
  }
  return gaps;
}"""


def night_set(out: Path, frames: int) -> tuple[Path, list[NightShot]]:
    shoot = write_night_shoot(out, sample_photos()[2:], 2, SIZE, orientations=(1, 6))
    ingest_night(shoot.raw_dir, out / "ds", denoiser="none")
    dataset = open_dataset(out / "ds")
    real, rows = list(load_frames(dataset).values()), []
    for number in range(frames):
        frame, key = real[number % len(real)], fingerprint(number)
        for path in list(dataset.root.glob(f"*/{frame.id}*")):
            path.with_name(path.name.replace(frame.id, key)).hardlink_to(path)
        own = {"capture_id": key, "frame_key": key, "raw_source": f"NIGHT_{number + 1:04d}.dng"}
        rows.append(frame.row | own | {"denoised_path": frame.row["denoised_path"].replace(frame.id, key)})
    dataset.write_rows("captures", rows)
    dataset.write_rows("frames", rows)
    return dataset.root, shoot.shots


def crop_set(out: Path, crops: int) -> Path:
    shoot = write_rig_shoot(out, sample_photos(), 2, 0.3, evs=(0,))
    build_crops(shoot.raw_dir, shoot.dslr_dir, out / "ds", progress=False)
    dataset, rng = open_dataset(out / "ds"), np.random.default_rng(0)
    kept = [row for row in dataset.rows("crops") if row["kept"]]
    rows = (kept[number % len(kept)] for number in range(crops))
    dataset.write_rows(
        "crops",
        (
            row | {"crop_id": f"{row['crop_id']}{n}", "ncc": rng.uniform(0.51, 1)}
            for n, row in enumerate(rows)
        ),
    )
    return dataset.root


@contextmanager
def served(browser: Browser, command: str, dataset: Path) -> Iterator[tuple[Page, list[float]]]:
    """A page that shows its first picture, and the server's memory in MB, sampled all the while."""
    page = browser.new_page(viewport={"width": 1440, "height": 800})
    page.add_init_script(STOPWATCH)
    started_ms, memory_mb = 1000 * time.time(), []
    call = [sys.executable, "-m", "ispw_tools", command, dataset, "--no-open", "--port", "0"]
    with psutil.Popen(call, stderr=subprocess.PIPE, text=True) as server:

        def watch() -> None:
            with suppress(psutil.Error):
                while True:
                    memory_mb.append(server.memory_info().rss / 1e6)
                    time.sleep(0.02)

        threading.Thread(target=watch, daemon=True).start()
        try:
            page.goto(server.stderr.readline().split()[-1], wait_until="commit")
            shown_ms, opened_ms = answer(page), page.evaluate("performance.timeOrigin")
            report("first picture, from opening the page", [shown_ms])
            report("first picture, from starting the command", [opened_ms - started_ms + shown_ms])
            yield page, memory_mb
        finally:
            page.close()
            server.terminate()


def answer(page: Page, act: Callable[..., object] | None = None, *arguments: object) -> float:
    """The milliseconds that the page takes to answer an action."""
    if act:
        page.evaluate("expectAnswer()")
        act(*arguments)
    return page.evaluate("answer")  # polling would take the page's thread from the answer


def report(what: str, times_ms: list[float]) -> None:
    spread = f"  (median of {len(times_ms)}; 90% within {np.quantile(times_ms, 0.9):.0f})"
    print(f"  {what:<46}{median(times_ms):7.0f} ms{spread if len(times_ms) > 1 else ''}", flush=True)


def time_drag(page: Page, start: NDArray, steps_px: range) -> list[float]:
    page.mouse.move(*start.tolist())
    page.mouse.down()
    times_ms = [answer(page, page.mouse.move, *(start + step).tolist()) for step in steps_px]
    page.mouse.up()
    return times_ms


def on_card(page: Page, shot: NightShot) -> NDArray:
    """A point of the screen in the grey card, beyond its glint, while the whole frame is shown."""
    stage, size = page.locator("#stage").bounding_box(), np.array(upright_size(SIZE, shot.orientation))
    room = np.array([stage["width"], stage["height"]])
    point = np.add(shot.card[:2], 0.45 * shot.card[2])
    return (stage["x"], stage["y"]) + room / 2 + (point - size / 2) * ((room - 24) / size).min()


def time_annotation(page: Page, memory_mb: list[float], shots: list[NightShot]) -> float:
    """Returns the median answer to a slider."""
    press, times = page.keyboard.press, defaultdict(list)
    press("u")  # suggestions are still worked out, but their buttons are not in the way
    for number in range(1, 11):
        times["next frame"].append(answer(page, press, "ArrowRight"))
        page.wait_for_timeout(LOOK_MS)
        times["box"] += time_drag(page, on_card(page, shots[number % len(shots)]), range(15, 27, 3))
        zoomed = ", at real pixels" * (number % 4 < 2)
        if zoomed:
            press("z")
            page.wait_for_timeout(LOOK_MS / 2)
            box = page.locator(".box.own").bounding_box()
            times[f"box{zoomed}"] += time_drag(page, np.array([box["x"], box["y"]]) + 40, range(-6, -22, -4))
        times[f"from Mark to Finish{zoomed}"].append(answer(page, press, "f"))
        page.wait_for_timeout(LOOK_MS / 2)
        times[f"slider{zoomed}"] += [answer(page, press, key) for key in "ehst"]
        answer(page, press, "m")
    for name, times_ms in sorted(times.items()):
        report(name, times_ms)
    peak_mb = max(memory_mb)
    report(
        "next frame, hurrying",
        [answer(page, press, "ArrowRight") for _ in range(HURRIED_FRAMES)],
    )
    print(f"  server memory: at most {peak_mb:.0f} MB over 11 frames, {max(memory_mb):.0f} MB in the end")
    return median(times["slider"])


def time_review(page: Page, memory_mb: list[float]) -> None:
    times_ms = []
    for order in ("ncc", "-ncc", "doubt", "-sharpness", "capture"):
        page.wait_for_timeout(LOOK_MS)
        times_ms.append(answer(page, page.select_option, "#sort", order))
    report("another order, to its first picture", times_ms)
    report("between animation frames, scrolling", page.evaluate(SCROLL, 30))
    report("between animation frames, flung", page.evaluate(SCROLL, 9000))
    print(f"  server memory: at most {max(memory_mb):.0f} MB")


def full_render_ms(dataset: Path) -> float:
    frame = next(iter(load_frames(open_dataset(dataset)).values()))
    return 1000 * timed(lambda: finish(Development(frame).toned(), Sliders(exposure=1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--frames", type=int, default=150, help="at least 150")
    parser.add_argument("--crops", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        night, shots = night_set(Path(folder, "night"), options.frames)
        crops = crop_set(Path(folder, "crops"), options.crops)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print(f"annotate: {options.frames:,} frames of {SIZE[0]}×{SIZE[1]}, Chromium {browser.version}")
        with served(browser, "annotate", night) as session:
            slider_ms = time_annotation(*session, shots)
        full_ms = full_render_ms(night)
        print(f"  a full-size render takes {full_ms:.0f} ms: {full_ms / slider_ms:.0f}× a slider's answer")
        print(f"review: {options.crops:,} crops")
        with served(browser, "review", crops) as session:
            time_review(*session)


if __name__ == "__main__":
    main()
