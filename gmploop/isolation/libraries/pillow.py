"""Pillow. An image that the code opens or makes is its own, and the C code releases the GIL.

An image from a file decodes itself at its first use, so only one that is a plain `Image`, which
`convert` and `copy` give, may be shared. It must have no palette, which is installed lazily too.
"""

import sys
from operator import is_
from typing import Any

from gmploop.isolation import results
from gmploop.isolation.domain.values import SCALAR, Constant, Shared, Value
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import attributes, calls, live, lookup, operations, patches
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.logging import emit_through, warn_through
from gmploop.isolation.libraries.settings import Setting
from gmploop.isolation.libraries.standard import BUFFER
from gmploop.isolation.results import CONVERTS, PURE
from gmploop.isolation.rules import Call, Effect, Kind, Library, Result, Rule, each

_FONTS_LOCK_FROM = 13
_LIMITS = Setting("Pillow's limits", "MAX_IMAGE_PIXELS LOAD_TRUNCATED_IMAGES")
_REGISTRIES = ("OPEN", "SAVE", "SAVE_ALL", "DECODERS", "ENCODERS")


def _shared_image(call: Call) -> Value:
    """Anything that looks at an image may load it."""
    for atom in call.first:
        if type(atom) is Shared and attributes.field(call.analysis, atom, "palette") != SCALAR:
            name, fix = atom.path.name, 'convert it to "RGB" or "RGBA" at start-up'
            call.analysis.refuse(name, f"uses the shared {name}, an image with a palette", fix)
    return SCALAR


class _Plugins:
    """A guard that holds while every registered format is Pillow's own."""

    def __init__(self) -> None:
        self._checked: list[Any] = []  # Any thread may replace it whole.

    def foreign(self) -> str | None:
        names, checked = vars(sys.modules["PIL.Image"]), self._checked
        entries = [entry for registry in _REGISTRIES for entry in names[registry].copy().values()]
        if len(entries) != len(checked) or not all(map(is_, entries, checked)):
            parts = (part for each in entries for part in (each if type(each) is tuple else [each]))
            for name in map(classes.name_of, filter(None, parts)):
                if not name.startswith("PIL."):
                    return name
            self._checked = entries
        return None

    def __call__(self) -> bool:
        return self.foreign() is None


_PLUGINS = _Plugins()


def _use_formats(call: Call) -> None:
    """Register every format now. A thread that opens a file meanwhile might miss its format."""
    analysis, module = call.analysis, sys.modules["PIL.Image"]
    with analysis.off_the_clock():
        module.preinit()
        module.init()
    patches.watch(analysis, module.Image)
    if name := _PLUGINS.foreign():
        analysis.refuse(name, f"may read or write an image with the plugin {name}")
    analysis.guards.check(_PLUGINS)
    emit_through(analysis, "PIL")


def _in_memory(value: Value) -> bool:
    return bool(value) and all(lookup.kind_of(atom) is BUFFER for atom in value)


def _open(call: Call) -> Value:
    analysis, source = call.analysis, call.arguments.get(0, "fp")
    _use_formats(call)
    if any(atom.cls for atom in source):
        analysis.refuse(call.name, "opens an image from a file object of the application's")
    if not _in_memory(source):
        analysis.affect(Effect.READS_FILES, "Image.open")
    return IMAGE(call)


def _save(call: Call) -> Value:
    _use_formats(call)
    if not _in_memory(call.arguments.get(1, "fp")):
        call.analysis.refuse("Image.save", "may save an image to a file", "save it to a BytesIO")
    # Saving notes its options on each image that it writes.
    appended = operations.elements(call.analysis, call.arguments.get(None, "append_images"))
    operations.change(call.analysis, appended)
    return SCALAR


def _images(call: Call) -> Value:
    return call.analysis.container(IMAGE(call))


def _work(returns: Result, **settings: object) -> Rule:
    """The only classes that Pillow is given are filters, which it makes and does not call."""

    def work(call: Call) -> Value:
        given = call.arguments.everything()
        _LIMITS.read(call.analysis)
        warn_through(call.analysis)
        for atom in given - call.analysis.scalars:
            cls = atom.target if type(atom) is Constant else atom.cls
            is_filter = classes.is_class(cls) and classes.find(cls, "filter") is not classes.MISSING
            if is_filter and not classes.module_of(cls).startswith("PIL."):
                call.analysis.refuse(live.label(atom), "applies a filter of the application's")
        functions = frozenset(a for a in given if not _is_from_pillow(a))
        calls.call_back(call.analysis, functions, SCALAR)
        return returns(call)

    return Rule(work, calls_back=False, effects=Effect.RELEASES_GIL).but(**settings)


def _is_from_pillow(atom: object) -> bool:
    return type(atom) is Constant and classes.module_of(atom.target).startswith("PIL.")


def _transposed(call: Call) -> Value:
    operations.change(call.analysis, call.arguments.get(0, "image"))  # It caches the EXIF data.
    return IMAGE(call) | SCALAR


def _enhancer(call: Call) -> Value:
    return call.analysis.container(call.arguments.everything(), "enhancer", ENHANCER)


def _load_font(call: Call) -> Value:
    call.analysis.affect(Effect.READS_FILES, call.name)
    return FONT(call)


def _locked(call: Call) -> Value:
    if int(sys.modules["PIL"].__version__.partition(".")[0]) < _FONTS_LOCK_FROM:
        call.analysis.refuse(
            "a font", "uses a shared font, which may not lock itself", "upgrade Pillow"
        )
    return SCALAR


IMAGE = Kind("an image", shows=_shared_image)
_MAKES, _MEASURES = _work(IMAGE), _work(results.fresh)
_CHANGES = _work(results.scalar, mutates=(0,))
IMAGE.methods = {
    **context(results.first),
    **each(
        "convert copy crop resize rotate transpose filter point quantize reduce getchannel"
        " effect_spread",
        _MAKES,
    ),
    **each(
        "getbands getbbox getcolors getdata get_flattened_data getextrema getpalette getpixel"
        " histogram entropy tobytes tell",
        _MEASURES,
    ),
    **each(
        "thumbnail paste alpha_composite putalpha putdata putpalette putpixel draft seek verify"
        " close",
        _CHANGES,
    ),
    **each("load getexif", _CHANGES.but(returns=results.fresh)),
    "split": _work(_images),
    "save": _work(_save, mutates=(0,)),
}
IMAGE.attributes = {
    **each("size width height mode format filename n_frames is_animated", results.scalar),
    "info": results.part,
}
ENHANCER = Kind("an image enhancer", methods={"enhance": _MAKES})
FILTER = Kind("an image filter")
FONT = Kind(
    "a font",
    methods=each("getbbox getlength getmetrics getname", PURE),
    attributes={"size": results.scalar},
)
SHARED_FONT = Kind("a shared font", FONT.methods, FONT.attributes, threadsafe=True, shows=_locked)
DRAWING = Kind(
    "a drawing",
    methods=each(
        "arc bitmap chord circle ellipse line pieslice point polygon regular_polygon rectangle"
        " rounded_rectangle text multiline_text textbbox multiline_textbbox textlength",
        _MEASURES,
    ),
)
_FILTERS = """Kernel RankFilter MedianFilter MinFilter MaxFilter ModeFilter GaussianBlur BoxBlur
    UnsharpMask"""
_OPERATIONS = """autocontrast colorize contain cover pad crop scale equalize expand fit flip
    grayscale invert mirror posterize solarize"""
_CHANNEL_OPERATIONS = """constant duplicate invert lighter darker difference multiply screen
    soft_light hard_light overlay add subtract blend composite offset"""

LIBRARY = Library(
    packages=("PIL",),
    read_against="Pillow 10.4 to 13.0",
    functions={
        "PIL.Image:open": _work(_open),
        **each(
            "new frombytes fromarray merge blend composite alpha_composite eval effect_mandelbrot"
            " linear_gradient radial_gradient",
            _MAKES,
            "PIL.Image",
        ),
        **each(_OPERATIONS, _MAKES, "PIL.ImageOps"),
        "PIL.ImageOps:exif_transpose": _work(_transposed),
        **each(_CHANNEL_OPERATIONS, _MAKES, "PIL.ImageChops"),
        **each(_FILTERS, Rule(FILTER), "PIL.ImageFilter"),
        **each("Color Contrast Brightness Sharpness", _work(_enhancer), "PIL.ImageEnhance"),
        **each("Draw ImageDraw", Rule(DRAWING, mutates=(0, "im")), "PIL.ImageDraw"),
        "PIL.ImageFont:truetype": Rule(_load_font),
        "PIL.ImageFont:load_default": Rule(FONT),
        **each("getrgb getcolor", CONVERTS, "PIL.ImageColor"),
    },
    instances={"PIL.Image:Image": IMAGE, "PIL.ImageFont:FreeTypeFont": SHARED_FONT},
)
