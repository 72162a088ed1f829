"""From a key press on a slider to the new picture, measured in the browser."""

import pandas as pd

from subens_lib.study import folders

from . import browser


def measure(rounds: int = 3) -> pd.DataFrame:
    rows = []
    with browser.lab() as lab:
        for path in sorted(folders.study().glob("notebooks/*.ipynb")):
            for number, panel in enumerate(lab.run(path.stem).all(), start=1):
                for slider, handle in enumerate(panel.locator(".noUi-handle").all()):
                    if float(handle.get_attribute("aria-valuemax")) > 0:
                        keys = ["ArrowLeft", "ArrowRight"][:: 1 if float(handle.get_attribute("aria-valuenow")) else -1]
                        times = [lab.press(panel, slider, key) for key in keys * rounds]
                        rows += [{"notebook": path.stem, "panel": number, "ms": ms} for ms in times]
    return pd.DataFrame(rows).groupby(["notebook", "panel"], as_index=False)["ms"].agg(["median", "max", "count"])
