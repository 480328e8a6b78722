"""HistFactory's XML elements, each checked against what it may hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from dualmode.errors import InputError, errors_in, unknown_name
from dualmode.histfactory.formats.declarations import as_number

_HISTOGRAM = "InputFile HistoPath HistoName"
_SIDES = " ".join(f"Histo{part}{side}" for part in ("File", "Path", "Name") for side in ("High", "Low"))
_GRAMMAR = {
    "Combination": ("OutputFilePrefix Mode", "Function Input Measurement"),
    "Function": ("Name Expression Dependents", ""),
    "Input": ("", ""),
    "Measurement": (
        "Name Lumi LumiRelErr BinLow BinHigh Mode ExportOnly",
        "POI ParamSetting ConstraintTerm Asimov",
    ),
    "POI": ("", ""),
    "ParamSetting": ("Val Const", ""),
    "ConstraintTerm": ("Type RelativeUncertainty", ""),
    "Asimov": ("Name FixParams", ""),
    "Channel": (f"Name {_HISTOGRAM}", "Data StatErrorConfig Sample"),
    "Data": (f"Name {_HISTOGRAM}", ""),
    "StatErrorConfig": ("RelErrorThreshold ConstraintType", ""),
    "Sample": (
        f"Name NormalizeByTheory {_HISTOGRAM}",
        "StatError HistoSys OverallSys ShapeSys NormFactor ShapeFactor",
    ),
    "StatError": (f"Activate {_HISTOGRAM}", ""),
    "HistoSys": (f"Name InputFile {_SIDES}", ""),
    "OverallSys": ("Name High Low", ""),
    "ShapeSys": (f"Name ConstraintType {_HISTOGRAM}", ""),
    "NormFactor": ("Name Val High Low Const", ""),
    "ShapeFactor": ("Name Const", ""),
}
"""Each element's attributes and children."""


def parse_xml(content: bytes, root: str) -> Element:
    """Parses and checks a file whose top element is `root`. No DTD is fetched, and no entity expanded."""
    try:
        element: Element = ElementTree.fromstring(content)
    except DefusedXmlException:
        raise InputError(
            "it declares entities, which dualmode doesn't expand; write their text in place"
        ) from None
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"not valid XML: {error}; correct it there") from None
    if element.tag != root:
        hint = "; give the top file, which lists the channels" if element.tag == "Channel" else ""
        raise InputError(f"it holds a <{element.tag}> where a <{root}> should be{hint}")
    _check(element)
    return element


def _check(element: Element) -> None:
    attributes, children = map(str.split, _GRAMMAR[element.tag])
    with inside(element):
        for name, text in element.attrib.items():
            if text and name not in attributes:
                raise unknown_name("supported attribute", name, attributes)
        for child in element:
            if child.tag not in children:
                raise unknown_name("supported element", child.tag, children)
            _check(child)


@contextmanager
def inside(element: Element) -> Iterator[None]:
    """Starts the block's errors with the element."""
    with errors_in(f"{element.tag} {element.get('Name')!r}" if "Name" in element.attrib else element.tag):
        yield


def text_of(element: Element, attribute: str) -> str:
    if not (text := element.get(attribute, "").strip()):
        raise InputError(f"it has no {attribute}; add one")
    return text


def number_of(element: Element, attribute: str, default: float | None = None) -> float:
    if default is not None and attribute not in element.attrib:
        return default
    return as_number(text_of(element, attribute), attribute)


def choice_of(element: Element, attribute: str, meanings: dict[str, bool], default: bool) -> bool:
    text = element.get(attribute, "").strip()
    if text and text.capitalize() not in meanings:
        raise InputError(f"{attribute} is {text!r}; write {' or '.join(meanings)}")
    return meanings.get(text.capitalize(), default)


def is_true(element: Element, attribute: str) -> bool:
    return choice_of(element, attribute, {"True": True, "False": False}, default=False)


def is_poisson(element: Element, default: bool) -> bool:
    return choice_of(element, "ConstraintType", {"Poisson": True, "Gaussian": False, "Gauss": False}, default)


def names_in(element: Element) -> list[str]:
    return (element.text or "").split()
