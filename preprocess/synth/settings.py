"""The generator's settings, and their TOML file."""

import json
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, get_args

from msgspec import Meta, ValidationError, convert

from ...pipeline.base.limits import MAX_SETTINGS
from ...pipeline.base.toml_files import load_toml
from ...pipeline.errors import ShardlineError, check_version
from ..reading.text_files import EncodingError, read_lines

VERSION = 1
KINDS = ("word", "blend", "number", "code", "random")
CASES = ("upper", "title", "lower", "as_listed")

Range = tuple[float, float]
_End = TypeVar("_End")
_Pair = tuple[_End, _End]

# A setting's annotation has its limits, and then its line of help.
_Share = Annotated[float, Meta(ge=0, le=1)]
_Weight = Annotated[float, Meta(ge=0, le=1e300)]
_Length = Annotated[int, Meta(ge=1, le=200)]
_Heights = _Pair[Annotated[float, Meta(ge=4, le=200)]]
_Factors = _Pair[Annotated[float, Meta(ge=0.2, le=5)]]
_Margins = _Pair[Annotated[float, Meta(ge=0, le=2)]]
_Levels = _Pair[Annotated[float, Meta(ge=1, le=255)]]


@dataclass(frozen=True)
class Text:
    min_length: Annotated[_Length, "Of a label, in characters"] = 1
    max_length: Annotated[_Length, "Likewise"] = 14
    word: Annotated[_Weight, "Weights of the kinds of label: a listed word,"] = 82
    blend: Annotated[_Weight, "the start of one word and the end of another,"] = 8
    number: Annotated[_Weight, "a number,"] = 4
    code: Annotated[_Weight, "letters and then digits,"] = 3
    random: Annotated[_Weight, "and random characters"] = 3
    upper: Annotated[_Weight, "Weights of the cases: WORD,"] = 55
    title: Annotated[_Weight, "Word,"] = 30
    lower: Annotated[_Weight, "word,"] = 5
    as_listed: Annotated[_Weight, "and unchanged"] = 10
    punctuation: Annotated[_Share, "Share with marks: Inc. (open) $4.50 12/03 A-12"] = 0.05
    frequency: Annotated[_Share, "Words are drawn by their count to this power"] = 0.5
    rare_characters: Annotated[_Share, "Share of words chosen for a character, all alike"] = 0.0
    characters: Annotated[str, "Of random labels; empty for the words' own and digits"] = ""

    weights: ClassVar = (KINDS, CASES)  # In each group, one must be above 0.


@dataclass(frozen=True)
class Look:
    text_height: Annotated[_Heights, "Pixels in the photograph, before fitting"] = (9, 30)
    stretch: Annotated[_Factors, "Factor on the letters' width"] = (0.55, 1.35)
    margin: Annotated[_Margins, "Around the word, in text heights"] = (0, 0.55)
    contrast: Annotated[_Levels, "Grey levels between ink and ground"] = (25, 230)
    light_ink: Annotated[_Share, "From here on, the share of crops with: light ink on dark"] = 0.55
    colour: Annotated[_Share, "colour in place of grey"] = 0.85
    weight: Annotated[_Share, "strokes heavier than the font's"] = 0.5
    spacing: Annotated[_Share, "letters squeezed together or set apart"] = 0.3
    small_caps: Annotated[_Share, "a larger first capital"] = 0.06
    outline: Annotated[_Share, "an outline"] = 0.15
    shadow: Annotated[_Share, "a shadow, a raised edge or a glow"] = 0.25
    curve: Annotated[_Share, "a curved baseline"] = 0.06
    tilt: Annotated[_Share, "a sloping baseline"] = 0.75
    slant: Annotated[_Share, "leaning letters"] = 0.3
    perspective: Annotated[_Share, "one end further away"] = 0.35
    neighbours: Annotated[_Share, "other words, cut by the crop"] = 0.35
    border: Annotated[_Share, "the sign's edge, or a line"] = 0.35
    texture: Annotated[_Share, "a patterned ground: grain, stains, bricks or boards"] = 0.6
    photograph: Annotated[_Share, "a piece of --backgrounds, if those are given"] = 0.6
    lighting: Annotated[_Share, "uneven light"] = 0.5
    occlusion: Annotated[_Share, "a wire or a twig in front"] = 0.06
    blur: Annotated[_Share, "blur"] = 0.85
    sharpening: Annotated[_Share, "a camera's sharpening"] = 0.2
    noise: Annotated[_Share, "sensor noise"] = 0.6
    jpeg: Annotated[_Share, "JPEG artefacts"] = 0.5


@dataclass(frozen=True)
class SynthSettings:
    text: Text = Text()
    look: Look = Look()


@dataclass(frozen=True)
class StreetLook(Look):
    steep: Annotated[_Share, "a view from far to one side"] = 0.12
    rotation: Annotated[_Share, "a slope of up to 40 degrees"] = 0.07
    arc: Annotated[_Share, "a baseline bent by up to 160 degrees"] = 0.06
    wave: Annotated[_Share, "letters that rise and fall"] = 0.025
    uneven: Annotated[_Share, "letters of several sizes"] = 0.025
    stacked: Annotated[_Share, "each letter below the last, in a crop on its side"] = 0.015
    ornament: Annotated[_Share, "hollow, inline, extruded, neon, dotted or painted letters"] = 0.16
    loose: Annotated[_Share, "twice the margin"] = 0.08
    cut: Annotated[_Share, "no margin, and the letters' edges cut off"] = 0.14
    clutter: Annotated[_Share, "shapes behind the word"] = 0.15
    dapple: Annotated[_Share, "patches of shadow"] = 0.06
    glare: Annotated[_Share, "a reflection"] = 0.06
    blots: Annotated[_Share, "leaves or dirt in front"] = 0.04
    low_resolution: Annotated[_Share, "a text height of 7 to 11 pixels"] = 0.12
    defocus: Annotated[_Share, "a lens out of focus"] = 0.08
    motion: Annotated[_Share, "a camera that moves"] = 0.1


@dataclass(frozen=True)
class StreetSettings(SynthSettings):
    text: Text = Text(upper=52, title=30, lower=13, as_listed=5)
    look: StreetLook = StreetLook(
        text_height=(10, 25), margin=(0, 0.5), curve=0.04, blur=0.8, jpeg=0.4
    )


@dataclass(frozen=True)
class LineText:
    min_length: Annotated[_Length, "Of a label, in characters"] = 1
    max_length: Annotated[_Length, "Likewise"] = 64
    upper: Annotated[_Weight, "Weights of the cases: A LINE,"] = 7
    title: Annotated[_Weight, "A Line,"] = 3
    lower: Annotated[_Weight, "a line,"] = 0
    as_listed: Annotated[_Weight, "and unchanged"] = 90
    hyphenation: Annotated[_Share, "Share of the words at a line's ends that are broken"] = 0.2
    random: Annotated[_Share, "Share of lines of random characters"] = 0.03

    weights: ClassVar = (CASES,)


@dataclass(frozen=True)
class LineLook:
    text_height: Annotated[_Heights, "The font's size in pixels; scans have at least 26"] = (12, 44)
    stretch: Annotated[_Factors, "Factor on the letters' width"] = (0.8, 1.2)
    margin: Annotated[_Margins, "Around the line, in font sizes"] = (0, 0.45)
    contrast: Annotated[_Levels, "Grey levels between ink and ground"] = (70, 255)
    scan: Annotated[_Share, "From here on, the share of lines with: only black and white"] = 0.55
    screen: Annotated[_Share, "of the rest, a screen in place of paper"] = 0.4
    tight: Annotated[_Share, "next to no margin"] = 0.45
    weight: Annotated[_Share, "strokes heavier or thinner than the font's"] = 0.7
    spacing: Annotated[_Share, "letters squeezed together or set apart"] = 0.35
    justified: Annotated[_Share, "narrower or wider spaces"] = 0.7
    typography: Annotated[_Share, "kerning, ligatures, curly quotes and long dashes"] = 0.75
    emphasis: Annotated[_Share, "some words in another style, such as italics"] = 0.2
    small_caps: Annotated[_Share, "capitals in two sizes"] = 0.2
    jitter: Annotated[_Share, "letters out of line, as from a typewriter"] = 0.08
    underline: Annotated[_Share, "underlined words"] = 0.03
    tilt: Annotated[_Share, "a sloping baseline"] = 0.6
    slant: Annotated[_Share, "leaning letters"] = 0.05
    curve: Annotated[_Share, "a curved baseline"] = 0.05
    neighbours: Annotated[_Share, "parts of the lines above and below"] = 0.3
    blur: Annotated[_Share, "blur"] = 0.8
    noise: Annotated[_Share, "noise, which gives a scan ragged edges"] = 0.7
    broken: Annotated[_Share, "on scans: ink that fades and swells"] = 0.3
    speckle: Annotated[_Share, "on scans: specks and holes"] = 0.2
    light_ink: Annotated[_Share, "on screens: light ink on dark"] = 0.35
    colour: Annotated[_Share, "on screens and paper: colour"] = 0.6
    jpeg: Annotated[_Share, "on screens and paper: JPEG artefacts"] = 0.4
    photograph: Annotated[_Share, "on screens and paper: a piece of --backgrounds"] = 0.2
    texture: Annotated[_Share, "on paper: grain, stains, or print from the back"] = 0.4
    lighting: Annotated[_Share, "on paper: uneven light"] = 0.4


@dataclass(frozen=True)
class LineSettings:
    text: LineText = LineText()
    look: LineLook = LineLook()


_Settings = TypeVar("_Settings", bound=SynthSettings | LineSettings)

PRESETS: dict[str, SynthSettings | LineSettings] = {
    "basic": SynthSettings(),
    "street": StreetSettings(),
    "lines": LineSettings(),
}


def cleaned(settings: _Settings) -> _Settings:
    """Dark text on plain paper, with no effects, and words without punctuation."""
    text, look = settings.text, settings.look
    plain: dict[str, Any] = {name: 0.0 for name, x in vars(look).items() if type(x) is float}
    plain |= {"text_height": (24, 28), "stretch": (1, 1)}
    plain |= {"margin": (0.1, 0.2), "contrast": (160, 240)}
    return changed(settings, {"punctuation": 0.0} if "punctuation" in vars(text) else {}, plain)


def changed(settings: _Settings, text: dict[str, Any], look: dict[str, Any]) -> _Settings:
    tables: dict[str, Any] = {
        "text": replace(settings.text, **text),
        "look": replace(settings.look, **look),
    }
    return replace(settings, **tables)


def read_settings(path: Path, defaults: _Settings) -> _Settings:
    tables = _read_toml(path)
    if not isinstance(version := tables.pop("version", VERSION), int):
        raise ShardlineError(f"{path}: version must be a whole number, not {version!r:.40}.")
    check_version(version, VERSION, path)
    for name, table in tables.items():
        if name not in ("text", "look") or not isinstance(table, dict):
            raise ShardlineError(f"{path}: settings go under [text] or [look], and {name} is not.")
    changes = (_checked(path, name, x, tables.get(name, {})) for name, x in vars(defaults).items())
    settings = changed(defaults, *changes)
    for group in settings.text.weights:
        if not any(getattr(settings.text, name) for name in group):
            raise ShardlineError(f"{path}: one of {', '.join(group)} must be above 0.")
    return settings


def as_toml(settings: SynthSettings | LineSettings) -> str:
    lines = [f"version = {VERSION}"]
    for name, table in vars(settings).items():
        lines += ["", f"[{name}]"]
        for entry in fields(table):
            value = json.dumps(getattr(table, entry.name), ensure_ascii=False)
            lines.append(f"{f'{entry.name} = {value}':<24}  # {get_args(entry.type)[-1]}")
    return "\n".join(lines)


def _read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_SETTINGS:
        raise ShardlineError(f"{path} is too large for settings: over {MAX_SETTINGS:,} bytes.")
    try:
        lines = list(read_lines(path, None))
    except EncodingError as error:
        raise ShardlineError(f"{path} is not UTF-8 text, as TOML must be. Save it so.") from error
    try:
        return load_toml("\n".join(lines))
    except ValueError as error:
        raise ShardlineError(f"{path} is not valid TOML: {error}.") from error


def _checked(path: Path, title: str, defaults: Any, table: dict[str, Any]) -> dict[str, Any]:
    known = {entry.name: entry.type for entry in fields(defaults)}
    for name, value in table.items():
        if name not in known:
            hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, known, 1))
            raise ShardlineError(
                f"{path}: [{title}] has no setting {name}.{hint} "
                "--print-settings lists those of each --preset."
            )
        try:  # Only to check it: a whole number stays one, as the manifest records it.
            convert(value, known[name])
        except ValidationError as error:
            raise ShardlineError(f"{path}: {name} cannot be {value!r:.40}. {error}.") from error
        if isinstance(value, list) and value[0] > value[1]:
            raise ShardlineError(f"{path}: {name} must be [low, high], not {value}.")
    return {name: tuple(x) if isinstance(x, list) else x for name, x in table.items()}
