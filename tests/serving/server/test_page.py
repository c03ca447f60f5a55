import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import Select, WebDriverWait

from backwords.serving.export.exporter import export_model
from backwords.serving.settings import SearchSettings
from backwords.serving.translator import Translator

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")),
    reason="chromium and chromedriver are not on PATH",
)
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --disable-dev-shm-usage"
)


@pytest.fixture(scope="module")
def model(make_random_model, tmp_path_factory):
    """A model with two target languages, whose every target word is markup.

    Span protection is off, because it would keep the model from writing that markup.
    """
    directory = str(tmp_path_factory.mktemp("page") / "1")
    words = ("<b>un", "<i>-Infinity", "<img>", '<u>"NaN"', "<hr>")
    member = make_random_model(languages=("de", "fr"), target_words=words, protect_spans=False)
    export_model([member], ["en-de", "en-fr"], SearchSettings(), directory)
    return directory


@pytest.fixture(scope="module")
def page(start_server, model):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in CHROMIUM_FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with pytest.MonkeyPatch.context() as patch, start_server(model) as server:
        patch.setenv("no_proxy", "localhost,127.0.0.1")
        with webdriver.Chrome(options, service) as browser:
            browser.get(f"http://127.0.0.1:{server.rest_port}/")
            WebDriverWait(browser, 60).until(lambda _: get_texts(browser, "option"))
            yield browser


def get_texts(page, selector):
    return [element.text for element in page.find_elements("css selector", selector)]


def enter_text(page, text, language="German"):
    Select(page.find_element("id", "language")).select_by_visible_text(language)
    page.find_element("id", "text").clear()
    page.find_element("id", "text").send_keys(text)
    WebDriverWait(page, 60, 0.05).until(lambda _: get_texts(page, "main[aria-busy=false]"))


def test_page_shows_escaped_translations_in_selected_language(page, model):
    translator = Translator.load(model)
    line = "A dog runs."
    alternatives = []
    for code, language in (("de", "German"), ("fr", "French")):
        enter_text(page, line, language)
        (nbest,) = translator.nbest([line], 5, to=code)
        assert get_texts(page, "#translation") == translator.translate([line], to=code)
        assert get_texts(page, "li span") == [hypothesis.text for hypothesis in nbest.hypotheses]
        alternatives.append(get_texts(page, "li"))
    assert alternatives[0] != alternatives[1]
    assert not get_texts(page, "main :is(b, i, img, u, hr)")


def test_page_explains_rejected_line_and_translates_next_input(page):
    enter_text(page, "," * 260)
    assert get_texts(page, "#problem, #translation") == ["", "Line 1: This line is too long."]
    enter_text(page, "dog\ncat")
    translation, problem = get_texts(page, "#problem, #translation")
    assert (len(translation.splitlines()), problem) == (2, "")
