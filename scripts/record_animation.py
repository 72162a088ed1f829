"""Record the README's animation: the first figure of notebook 00 in JupyterLab, while its sliders move.

Run it from the checkout with `make animation`. It needs the extra `test`, and Chromium on the PATH.
"""

import io
from pathlib import Path

from PIL import Image

from benchmarks import browser

TARGET = Path("figures/sliders.gif")
CUT_SLIDER, MEMBERS_SLIDER = 0, 1
# Each move is a slider, a key, and how often the key is pressed. The sliders end where they began, so the film loops.
MOVES = [
    (MEMBERS_SLIDER, "ArrowRight", 10),
    (CUT_SLIDER, "ArrowRight", 3),
    (CUT_SLIDER, "ArrowLeft", 4),
    (MEMBERS_SLIDER, "ArrowLeft", 10),
    (CUT_SLIDER, "ArrowRight", 1),
]
MILLISECONDS = {CUT_SLIDER: 900, MEMBERS_SLIDER: 180}
PAUSE = 1500


def record() -> None:
    frames, durations = [], []
    with browser.lab() as lab:
        panel = lab.run("00_start_here").first
        panel.scroll_into_view_if_needed()
        for slider, key, presses in MOVES:
            for _ in range(presses):
                lab.press(panel, slider, key)
                lab.page.wait_for_timeout(400)  # the slider's handle glides to its new place
                top, picture = panel.bounding_box(), panel.locator("img").bounding_box()
                area = top | {"width": picture["width"] + 10, "height": picture["y"] + picture["height"] - top["y"]}
                frames.append(Image.open(io.BytesIO(lab.page.screenshot(clip=area))).convert("RGB"))
                durations.append(MILLISECONDS[slider])
            durations[-1] = PAUSE
    frames[0].save(TARGET, save_all=True, append_images=frames[1:], duration=durations, loop=0)
    print(f"Wrote {TARGET}: {len(frames)} frames, {TARGET.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    record()
