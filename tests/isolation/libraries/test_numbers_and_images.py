"""numpy and Pillow: views, outputs and lazy loading are writes in disguise."""

import subprocess
import sys

import pytest

from gmploop.isolation import Level
from isolation.libraries.checks import require_home, require_isolated
from isolation.programs import cases, judge, load

PRELUDE = """
import numpy as np, numpy.fft, numpy.random
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps
def encoded(format):
    output = io.BytesIO()
    Image.linear_gradient("L").resize((32, 32)).convert("RGB").save(output, format)
    return output.getvalue()
PNG = encoded("PNG")
"""


@cases("""
## arithmetic
---
a = np.arange(12, dtype=np.float64).reshape(3, 4)
b = np.array([[1, 2, 3]] * 4, dtype="float32")
a[0, 1:] += np.sqrt(a[1, :3]) * 2
product = -(a @ b).T / 2
np.clip(product, -50, 0, out=product)
product[product < -40] = 0
total = sum(row.sum() for row in product) + np.linalg.norm(a) + abs(np.fft.fft(a[0])).max()
return float(total), product.astype(int).tolist(), a.shape, f"{np.percentile(a, 90):.2f}"
## random numbers of its own
---
generator = np.random.default_rng(1)
sample = generator.normal(size=100)
generator.shuffle(sample)
counts, edges = np.histogram(sample, bins=4)
return json.dumps({"mean": round(float(np.mean(sample)), 6), "counts": counts.tolist()})
## thumbnail
---
output = io.BytesIO()
with Image.open(io.BytesIO(PNG)) as image:
    image = ImageOps.exif_transpose(image).convert("RGB")
    image.thumbnail((16, 16), Image.Resampling.LANCZOS)
    image.filter(ImageFilter.BLUR).filter(ImageFilter.GaussianBlur(2)).save(output, format="JPEG")
return output.getvalue(), image.size
## drawing
import pytest
pytest.importorskip("PIL", "13")  # Earlier fonts do not lock themselves.
FONT = ImageFont.load_default(14)
---
image = Image.new("RGB", (40, 20), "white")
draw = ImageDraw.Draw(image)
draw.rectangle([1, 1, 9, 9], fill=(255, 0, 0))
draw.text((2, 2), "hi", fill="black", font=ImageFont.load_default())
for letter in string.ascii_letters:
    draw.text((FONT.getlength(letter), 4), letter, font=FONT)
image = ImageEnhance.Contrast(image.resize((20, 10), Image.LANCZOS)).enhance(2)
image = image.point(lambda value: value // 2)
return Image.fromarray(255 - np.asarray(image)).tobytes()
""")
def test_private_work_releases_the_gil(source):
    assert require_isolated(PRELUDE + source, Level.PRIVATE).releases_gil


@cases("""
## shared array
WEIGHTS = np.arange(6.0).reshape(2, 3)
---
scores = WEIGHTS @ np.ones(3)
scores += WEIGHTS[:, 0]
row = WEIGHTS[0].copy()
row[0] = WEIGHTS.mean()
return scores.tolist(), row.tolist(), int(np.argmax(WEIGHTS.T))
## shared list of numbers
PRICES = [[1.0, 2.0], [3.0, 4.0]]
---
prices = np.array(PRICES)
prices[0] *= 2
return prices.tolist()
## shared logo
LOGO = Image.open(io.BytesIO(PNG)).convert("RGBA")
---
image = Image.new("RGBA", (40, 40))
image.paste(LOGO, (1, 1), LOGO)
return image.tobytes(), LOGO.resize((8, 8)).tobytes(), LOGO.width
""")
def test_shared_data_is_reading(source):
    assert require_isolated(PRELUDE + source).level is Level.READING


@cases("""
## item
BOX[0, 0] = 9
## operator in place
alias = BOX; alias += 1
## slice
BOX[:1][0][0] = 9
## row of an iteration
for row in BOX: row *= 2
## transpose
BOX.T[0] = 9
## reshape
np.reshape(BOX, 4).fill(9)
## asarray
np.asarray(BOX)[0] = 9
## the output of a generator, by position
np.random.default_rng().random(None, float, BOX)
## the output of a conjugate
(BOX + 9).conj(BOX)
## array without a copy
np.array(BOX, copy=False)[0] = 9
## astype without a copy
BOX.astype(float, copy=False)[0] = 9
## split
np.split(BOX, 2)[0][0] = 9
## out
np.add(1, BOX, out=BOX)
## out in a tuple
np.add(1, BOX, out=(BOX,))
## out by position
np.negative(BOX, BOX)
## out of a reduction
np.ones((2, 2)).sum(0, None, BOX[0])
## out of einsum
np.einsum("ij->ji", np.ones((2, 2)), out=BOX)
## sort
BOX.sort()
## overwrite_input
np.median(BOX, overwrite_input=True)
## copyto
np.copyto(dst=BOX, src=1)
## as a callback
functools.reduce(np.copyto, [BOX, 1])
## shuffle
np.random.default_rng(3).shuffle(BOX.ravel())
## permutation into it
np.random.default_rng(3).random(out=BOX)
## shape
BOX.flat[0] = 9
""")
def test_a_write_to_a_shared_array_stays_home(source):
    require_home(f"{PRELUDE}BOX = np.array([[4.0, 3.0], [2.0, 1.0]])\n---\n{source}")


@cases("""
## shared array of objects
BOX = [0]; TABLE = np.array([None]); TABLE[0] = BOX
---
TABLE.copy()[0][0] = 1
## new array of objects
BOX = [[0], [0, 0]]
---
np.array(BOX, dtype=object)[0][0] = 1
## list put into an array of objects
BOX = [0]
---
table = np.array([None]); table[0] = BOX; table[0][0] = 1
## array of dictionaries
BOX = {}
---
np.array([BOX])[0]["a"] = 1
## view of a shared buffer
BOX = bytearray(1)
---
np.frombuffer(BOX, dtype="uint8")[0] = 1
## shared generator
GENERATOR = np.random.default_rng(1)
class State:
    def __repr__(self): return repr(GENERATOR.bit_generator.state)
BOX = State()
---
GENERATOR.random()
## global generator
class State:
    def __repr__(self): return repr(np.random.get_state()[2])
BOX = State()
---
np.random.rand()
## shared image, resized in place
BOX = Image.new("RGB", (9, 9))
---
BOX.thumbnail((2, 2))
## shared image that is not loaded yet
LOGO = Image.open(io.BytesIO(PNG)); BOX = vars(LOGO)
---
Image.new("RGB", (32, 32)).paste(LOGO)
## shared image with a palette
LOGO = Image.new("P", (2, 2), (1, 2, 3)); BOX = vars(LOGO.palette)
---
LOGO.copy()
## shared image, saved
LOGO = Image.new("RGB", (2, 2)); BOX = vars(LOGO)
---
LOGO.save(io.BytesIO(), "PNG")
## shared image, drawn on
LOGO = Image.new("L", (1, 1))
class State:
    def __repr__(self): return repr(LOGO.tobytes())
BOX = State()
---
ImageDraw.Draw(LOGO).point((0, 0), 9)
## function of each pixel
BOX = []
---
Image.new("L", (1, 1)).point(lambda value: BOX.append(value) or 0)
## application's filter
BOX = []
class Counting(ImageFilter.BLUR):
    def filter(self, image): BOX.append(1); return image
---
Image.new("L", (4, 4)).filter(Counting)
""")
def test_other_writes_stay_home(source):
    require_home(PRELUDE + source)


def test_an_image_file_may_be_read_but_not_written(tmp_path):
    path = str(tmp_path / "a.png")
    save = load(f"{PRELUDE}---\nImage.new('L', (1, 1)).save({path!r})\n")
    assert judge(save.subject()).level is Level.HOME
    (tmp_path / "a.png").write_bytes(save.PNG)
    verdict = require_isolated(f"{PRELUDE}---\nreturn Image.open({path!r}).resize((2, 2)).size\n")
    assert verdict.level is Level.READING


def test_an_array_of_objects_in_place_of_numbers_ends_the_verdict():
    program = load(f"{PRELUDE}MODEL = {{'weights': np.ones(2)}}\n---\nMODEL['weights'].sum()\n")
    verdict = judge(program.subject())
    program.MODEL["weights"] = program.np.zeros(3)
    assert verdict.holds()
    program.MODEL["weights"] = program.np.array([None])
    assert not verdict.holds()


def test_every_format_is_registered_before_threads_open_images():
    source = """if True:
        import io
        from PIL import Image
        from gmploop import isolation
        def size(data): return Image.open(io.BytesIO(data)).size
        verdict = isolation.judge_function(size)
        assert verdict.level is isolation.Level.PRIVATE and not Image.init()
        assert verdict.holds()
        Image.register_open("MINE", Image.OPEN["PNG"][0], lambda prefix: False)
        assert not verdict.holds()
    """
    subprocess.run([sys.executable, "-c", source], check=True, timeout=60)


@cases("""
## item of a buffer
np.frombuffer(memoryview(BOX), dtype="uint8")[0] = 1
## operator in place
view = np.asarray(memoryview(BOX)); view += 1
## view of a view
np.ravel(memoryview(BOX)).reshape(2, 2).T.fill(3)
""")
def test_a_write_through_a_view_of_a_shared_buffer_stays_home(source):
    require_home(f"{PRELUDE}BOX = bytearray(4)\n---\n{source}")


@pytest.mark.parametrize(
    ("use", "is_home"),
    [
        ("np.copyto(item, 1)", True),
        ("np.add(1, 2, out=item)", True),
        ("np.asarray(item).sort()", True),
        ("np.asarray(item).sum()", False),
        ("np.array(item).sort()", False),
    ],
)
def test_an_array_from_a_channel_may_only_be_read(use, is_home):
    program = load(f"{PRELUDE}CHAN = gmploop.Chan()\n---\nitem = await CHAN.recv()\n{use}\n")
    assert (judge(program.subject()).level is Level.HOME) is is_home


def test_judging_does_not_seed_numpys_generator():
    """Children that are forked afterwards would all draw the same numbers."""
    source = """if True:
        import sys
        import numpy as np
        from gmploop import isolation
        def draw(seed): return np.random.default_rng(seed).random()
        verdict = isolation.judge_function(draw)
        assert "numpy.random" not in sys.modules
        draw(1)
        assert not verdict.holds()
        assert isolation.judge_function(draw).level is isolation.Level.PRIVATE
    """
    subprocess.run([sys.executable, "-c", source], check=True, timeout=60)
