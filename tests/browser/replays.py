"""A recorded run that goes wrong at step 70, and a walk through its timeline."""

from tests.browser.polling import poll

REPLAY = """
recorder = wb.Recorder()
for step in range(0, 120, 10):
    verts = ball.verts * (1 - step / 300)
    verts[3] *= torch.nan if step >= 70 else 1
    recorder.log((verts, ball.faces), {"fit": 1 / (1 + step), "</script>": 0.1}, step=step)
viewer = wb.show(recorder)
"""


def work_the_timeline(viewer):
    viewer.expect("status", "Step 70 ")
    assert "</script> 0.1" in viewer.text("status")
    poll(lambda: viewer.root.locator(".wb-curves .scatterlayer .js-line").count() == 2, "the curves")
    slider = viewer.root.get_by_role("slider", name="Step")
    slider.press("ArrowLeft")
    viewer.expect("status", "Step 60 ")
    poll(lambda: "Non-finite vertices" not in viewer.layers(), "the last good mesh")
    slider.press("Home")
    viewer.expect("status", "Step 0 ")
    viewer.button("Play").click()
    viewer.expect("status", "Step 110 ")
    viewer.button("Play").wait_for()
    viewer.button("First bad step").click()
    viewer.expect("status", "Step 70 ")
    viewer.expect("heading", "step 70")
    poll(lambda: viewer.layers().get("Non-finite vertices", {}).get("points") == 1, "the bad vertex")
