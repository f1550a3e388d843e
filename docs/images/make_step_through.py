"""Photographs one step of the page as step-through.png. Needs the `dev` extra, and chromium on PATH."""

import shutil
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import tinygrad_bp as tb

tb.manual_seed(0)
x, t = np.array([[0.0, 1.0], [1.0, 1.0]]), np.array([[1.0], [0.0]])
model = tb.nn.MLP([2, 2, 1], activation="sigmoid", output="sigmoid")
L = tb.nn.functional.mse_loss(model(x), t)

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1160, "height": 540}, offline=True)
    page.set_content(tb.explain(L).html())
    page.add_style_tag(content="#panel { flex-basis: auto }")
    page.keyboard.press("End")
    page.locator(".box", has_text="h = sigmoid").click()
    page.screenshot(path=Path(__file__).with_name("step-through.png"))
