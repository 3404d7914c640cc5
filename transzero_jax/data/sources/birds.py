"""Drawn birds, whose parts vary by class and whose pose varies by picture."""

import numpy as np
from PIL import Image, ImageChops, ImageDraw

COLOURS = {
    "red": (205, 45, 40),
    "yellow": (240, 205, 45),
    "green": (50, 155, 70),
    "blue": (50, 90, 205),
    "black": (35, 35, 40),
    "white": (245, 245, 240),
}
# Each trait is named "<part> <quality>", and a class has one value of each.
TRAITS = {
    **{f"{part} colour": tuple(COLOURS) for part in ("head", "body", "wing", "tail")},
    "wing pattern": ("plain", "striped", "spotted"),
    "tail shape": ("forked", "fan", "pointed"),
    "beak shape": ("short", "long"),
}
PARTS = ("tail", "legs", "body", "wing", "beak", "head")  # in drawing order; a part map holds 1 + the index
SIZE = 224

_TAILS = {
    "forked": [(-0.14, -0.03), (-0.46, -0.13), (-0.35, 0.03), (-0.46, 0.19), (-0.14, 0.09)],
    "fan": [(-0.14, 0.0), (-0.38, -0.13), (-0.43, -0.05), (-0.44, 0.03), (-0.43, 0.11), (-0.38, 0.19), (-0.14, 0.06)],
    "pointed": [(-0.14, -0.04), (-0.3, -0.05), (-0.5, 0.03), (-0.3, 0.11), (-0.14, 0.1)],
}


def _ellipse(x: float, y: float, width: float, height: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 40)
    return np.stack([x + width * np.cos(angles), y + height * np.sin(angles)], 1)


def _bar(x: float, top: float, bottom: float, width: float) -> np.ndarray:
    return np.array([(x, top), (x + width, top), (x + width, bottom), (x, bottom)])


def draw_bird(traits: dict[str, str], rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    """A picture, and a map of which part each pixel shows."""
    canvas = 2 * SIZE  # drawn large and reduced, which smooths the edges
    angle, scale, facing = rng.uniform(-0.5, 0.5), rng.uniform(0.75, 0.95), rng.choice([-1, 1])
    pose = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * [facing, 1] * scale
    centre = 0.5 + rng.uniform(-0.09, 0.09, 2)

    def stencil(*shapes: np.ndarray) -> Image.Image:
        mask = Image.new("L", (canvas, canvas))
        for shape in shapes:
            ImageDraw.Draw(mask).polygon(((shape @ pose + centre) * canvas).ravel().tolist(), 255)
        return mask

    nod, beak, lift = rng.uniform(-0.03, 0.03), 0.22 if traits["beak shape"] == "long" else 0.07, rng.uniform(0, 0.04)
    wing = np.array([(0.1, 0.0), (0.06, -0.17), (-0.06, -0.31), (-0.25, -0.36), (-0.22, -0.17), (-0.1, 0.0)]) - [
        0,
        lift,
    ]
    shapes = {
        "tail": [np.array(_TAILS[traits["tail shape"]]) + [0, 0.04]],
        "legs": [_bar(x, 0.15, 0.33, 0.016) for x in (-0.04, 0.06)],
        "body": [_ellipse(0, 0.07, 0.22, 0.145)],
        "wing": [wing],
        "beak": [np.array([(0.3, -0.13), (0.34 + beak, -0.08), (0.3, -0.04)]) + [0, nod]],
        "head": [_ellipse(0.235, nod - 0.09, 0.115, 0.115)],
    }
    marks = {
        "plain": [],
        "striped": [_bar(x, -0.45, 0.05, 0.025) for x in np.arange(-0.24, 0.1, 0.065)],
        "spotted": [
            _ellipse(x, y, 0.018, 0.018) for x in np.arange(-0.2, 0.1, 0.07) for y in np.arange(-0.35, 0, 0.07)
        ],
    }

    ground = rng.integers(135, 185) + rng.integers(-18, 18, 3) + rng.integers(-14, 14, (4, 4, 3))
    picture = Image.fromarray(ground.astype(np.uint8)).resize((canvas, canvas), Image.Resampling.BICUBIC)
    parts = Image.new("L", picture.size)
    for index, part in enumerate(PARTS, 1):
        colour = np.array(COLOURS.get(traits.get(f"{part} colour", ""), (200, 125, 45)))
        mask = stencil(*shapes[part])
        picture.paste(tuple((colour + rng.integers(-12, 12, 3)).clip(0, 255).tolist()), mask=mask)
        parts.paste(index, mask=mask)
        contrast = (25, 25, 25) if colour.sum() > 400 else (235, 235, 235)
        if part == "wing":
            picture.paste(contrast, mask=ImageChops.multiply(mask, stencil(*marks[traits["wing pattern"]])))
        if part == "head":
            picture.paste(contrast, mask=stencil(_ellipse(0.27, nod - 0.115, 0.016, 0.016)))
    return picture.reduce(2), parts.resize((SIZE, SIZE), Image.Resampling.NEAREST)
