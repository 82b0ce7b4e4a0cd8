"""The HTML report in headless Chromium, which is offline."""

import dataclasses
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from capsight.formats.source_info import scan_source
from capsight.structures.kinematics import Repetition
from capsight.structures.segments import Segment
from tests.fixtures import MEDIA
from tests.kinematics.motion import create_squats
from tests.kinematics.results import create_result

MARKUP = "<img src=x onerror=document.title=1><b>é{{ 7*7 }}&amp;"
LABEL = f"</script>{MARKUP}"


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("Chromium and ChromeDriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for argument in (
        *("--headless", "--window-size=1400,1000", "--enable-unsafe-swiftshader"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        yield driver


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    source = scan_source(shutil.copy(MEDIA / "clean.mp4", directory / f"{MARKUP}.mp4"))
    motion = create_squats(1, fps=source.frame_rate, period=source.duration)
    result = create_result(motion, person_ids=(1, 4))
    repetition = Repetition(1, 0.4, 0.6, 0.8, 1, MARKUP, 4.0, 100.0, {})
    result = dataclasses.replace(
        result,
        source=source,
        frames=result.frames[: source.frame_count],
        tracks=(dataclasses.replace(result.tracks[0], repetitions=(repetition,)), result.tracks[1]),
        segments=(Segment(1, LABEL, 0.9, 0.0, source.duration),),
    )
    return result.save(directory / "report.html")[0]


def wait_until(browser, expression):
    WebDriverWait(browser, 60).until(lambda _: browser.execute_script(f"return {expression}"))


def open_report(browser, path):
    browser.get(path.as_uri())
    wait_until(browser, "document.body.dataset.ready")


def get_text(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector).get_attribute("textContent")


def test_report_shares_one_time_cursor_and_shows_names_as_text(browser, report_path):
    open_report(browser, report_path)
    wait_until(browser, "video.readyState >= 2")
    assert browser.title == get_text(browser, "h1") == f"{MARKUP}.mp4"
    assert get_text(browser, ".bartext") == LABEL
    assert MARKUP in get_text(browser, ".repetitions tbody")
    assert not browser.find_elements(By.CSS_SELECTOR, "img, b")

    initial_left = browser.find_element(By.ID, "cursor-line").location["x"]
    browser.find_element(By.CSS_SELECTOR, "tr[data-start]").click()
    wait_until(browser, "!video.seeking && Math.abs(video.currentTime - 0.4) < 0.01")
    assert get_text(browser, "#time") == "0.40 s"
    assert browser.execute_script("return person.times[drawnRow]") == pytest.approx(0.4, abs=0.05)
    assert browser.find_element(By.ID, "cursor-line").location["x"] > initial_left

    browser.execute_script("scrollTo(0, 0)")
    webdriver.ActionChains(browser).click(browser.find_element(By.ID, "plots")).perform()
    wait_until(browser, "Math.abs(video.currentTime / duration - 0.46) < 0.03")

    eye = "skeleton._fullLayout.scene._scene.getCamera().eye.x"
    get_eye = f"return {eye}"
    initial_eye = browser.execute_script(get_eye)
    scene = browser.find_element(By.ID, "skeleton")
    actions = webdriver.ActionChains(browser).click_and_hold(scene)
    actions.move_by_offset(40, 0).move_by_offset(40, 0).pause(0.5).release().perform()
    wait_until(browser, f"Math.abs({eye} - {initial_eye}) > 0.2")
    rotated_eye = browser.execute_script(get_eye)
    Select(browser.find_element(By.ID, "person")).select_by_visible_text("4")
    wait_until(browser, "document.querySelector('.repetitions').offsetParent === null")
    wait_until(browser, "drawnRow !== null")
    assert browser.execute_script(get_eye) == pytest.approx(rotated_eye, abs=0.1)
    assert browser.get_log("browser") == []


def test_report_without_people_or_input_opens(browser, tmp_path):
    create_result(create_squats(0), person_ids=()).save(tmp_path / "a.html")
    open_report(browser, tmp_path / "a.html")
    assert "No person was found" in get_text(browser, "header")
    assert "no video" in get_text(browser, "aside")
    assert browser.get_log("browser") == []
