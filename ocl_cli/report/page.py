"""Fill the template of `report.html`: one file that needs no network and runs no script."""

import base64
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ocl_cli import __version__
from ocl_cli.evaluation.cross_validation.tasks import METHODS, methods_for
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.results import Results
from ocl_cli.report.alarms import alarms
from ocl_cli.report.canvas import as_svg, styled
from ocl_cli.report.labels import CONTROLS, MOST_ROWS, number, p_value, region_title
from ocl_cli.report.methods import Methods
from ocl_cli.report.phrases import OWN_TEST, TARGET_TEST, TESTS
from ocl_cli.report.pictures import Pictures
from ocl_cli.report.sections import Section, sections


def render_report(
    title: str,
    results: Results,
    experiment: Experiment,
    methods: Methods,
    pictures: Pictures,
    save: Callable[[str, str], object],
) -> str:
    """The page, which escapes all text. `save` is given each figure's name and SVG."""
    environment = Environment(
        loader=PackageLoader("ocl_cli.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "p_value": p_value, "region_title": region_title}
    environment.filters |= {"rows": _rows, "prose": _prose}
    environment.globals |= {"CONTROLS": CONTROLS, "MOST_ROWS": MOST_ROWS, "TESTS": TESTS}
    described = METHODS | methods_for(results.is_within, bool(results.target))
    environment.globals["DESCRIPTIONS"] = {name: method.description for name, method in described.items()}
    environment.globals |= {"IS_WITHIN": results.is_within, "MEASURE": results.measure}
    environment.globals["WHOSE"] = "The participant's" if results.is_single_case else "The participants' mean"
    if results.is_within or results.target:
        environment.globals["TESTS"] = TESTS | {"group": TARGET_TEST if results.target else OWN_TEST}

    def rendered(section: Section) -> dict[str, str]:
        # As an image, a figure can neither run a script nor load a file.
        sources = defaultdict(str)
        for name, figure in section.figures.items():
            if figure:
                save(name, svg := as_svg(figure))
                sources[name] = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
        html = environment.get_template(f"sections/{section.name}.html").render(
            results=results, whole=results.whole, figures=sources, **section.values
        )
        return {"name": section.name, "link": section.link, "html": Markup(html)}

    with styled():
        return environment.get_template("report.html").render(
            title=title,
            version=__version__,
            alarms=alarms(results),
            sections=[rendered(section) for section in sections(results, experiment, pictures)],
            methods=methods,
        )


def _rows(table: pd.DataFrame) -> list[Any]:
    return table.to_dict("records")


def _prose(text: str) -> Markup:
    """Escaped text, in which no line breaks within a flag or a p-value."""
    html = re.sub(r"--[a-z][a-z-]+", r"<code>\g<0></code>", str(escape(text)))
    return Markup(re.sub(r"\bp (&lt;|=) [\d.]+", r'<span class="whole">\g<0></span>', html))
