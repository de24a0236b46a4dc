"""Links, Back and Forward, filters and the keyboard, in a browser."""

from playwright.sync_api import expect
from report_pages import nightly_page, page_of, result, run_of, two_backends_page


def fragment(page):
    return page.evaluate("location.hash")


def go(page, to):
    page.evaluate("to => { location.hash = to; }", to)


def lists(page, *names):
    expect(page.locator("#list .id")).to_have_text([f"official/{name}" for name in names])


def focused(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_filters_combine_reach_the_address_and_follow_back_and_forward(show):
    page = show(two_backends_page())
    page.click("#tabs >> text=Cases")
    page.select_option("#op", "Exp")
    lists(page, "Exp_f16_0", "Exp_bf16_0")
    page.select_option("#type", "f16")
    assert fragment(page) == "#view=cases&op=Exp&type=f16"
    lists(page, "Exp_f16_0")
    page.go_back()
    lists(page, "Exp_f16_0", "Exp_bf16_0")
    assert page.input_value("#type") == ""
    page.go_back()
    page.go_back()
    expect(page.locator("#summary")).to_be_visible()
    for _ in range(3):
        page.go_forward()
    for leave_and_return in (lambda: None, page.reload, lambda: (page.goto("about:blank"), page.go_back())):
        leave_and_return()
        lists(page, "Exp_f16_0")
        assert (page.input_value("#op"), page.input_value("#type")) == ("Exp", "f16")


def test_each_filter(show):
    page = show(nightly_page(), "#view=cases")
    for control, value, names in [
        ("#status", "pass", ["mended", "edited", "unsteady"]),
        ("#change", "removed", ["gone"]),
        ("#change", "flaky", ["unsteady"]),
        ("#change", "fixes", ["mended"]),
    ]:
        go(page, "#view=cases")
        page.select_option(control, value)
        lists(page, *names)
    page.click("text=Clear all filters")
    page.check("#unexpected")
    lists(page, "large", "small")
    page.select_option("#source", "extended")
    expect(page.locator("#list")).to_have_text("No case matches these filters.")


def test_a_link_to_a_case_keeps_its_backend_and_the_list_behind_it(show):
    page = show(two_backends_page(), "#view=cases&backend=theirs&op=Exp")
    page.click("#list .id")
    assert fragment(page) == "#view=cases&backend=theirs&op=Exp&case=official/Exp_f16_0&on=theirs"
    page.reload()
    expect(page.locator(".verdict b")).to_have_text(["theirs 2", "mine 2"])
    page.click("text=Next case")
    expect(page.locator("#details h2")).to_have_text("official/Exp_bf16_0")
    page.go_back()
    page.go_back()
    expect(page.locator("#list .id").first).to_be_focused()


def test_a_problem_is_a_link_that_lists_its_cases(show):
    page = show(nightly_page())
    page.click(".problems >> text=2 cases")
    page.reload()
    lists(page, "large", "small")
    page.click(".chip")
    expect(page.locator("#count")).to_have_text("6")


def test_a_link_to_a_known_problem_outlives_its_reason_and_its_smallest_case(show):
    def night(reason, smallest):
        known = {"expected": ("wrong",), "reason": reason}
        return page_of(run_of([result("small", smallest, **known), result("large", "wrong", size=9, **known)]))

    link = show(night("not yet explained", "wrong")).get_attribute(".problems a >> text=2 cases", "href")
    page = show(night("ticket 7", "pass"), link)
    page.reload()
    lists(page, "large")
    assert page.inner_text(".notice").endswith("Its smallest case is now pass.")


def test_a_link_of_the_first_release_opens_its_case_and_a_stale_one_says_what_is_amiss(show):
    page = show(nightly_page(), "#case=extended/Exp/new")
    assert "no lowering yet" in page.inner_text("#details")
    go(page, "#case=<b>old</b>/small")
    expect(page.locator("#details")).to_contain_text("This report has no case “<b>old</b>/small”")
    assert page.locator("#details .id").all_text_contents() == ["official/small"]
    go(page, "#view=cases&op=Gone&type=i8&backend=iree&status=constructor&page=-1&%zz")
    lists(page, "unsteady")
    notices = page.inner_text("#notices")
    for part in (
        "operator “Gone”",
        "backend “iree”",
        "status “constructor”",
        "page “-1”",
        "“%zz”",
    ):
        assert part in notices
    go(page, "#view=__proto__")
    expect(page.locator("#notices")).to_contain_text("no view “__proto__”")
    expect(page.locator("#summary")).to_be_visible()


def test_the_keyboard_reaches_the_map_and_the_cases(show):
    page = show(two_backends_page(), "#view=cases")
    stops = []
    while "official/Exp_f16_0" not in stops and len(stops) < 16:
        press(page, "Tab")
        stops.append(focused(page))
    assert stops[-2:] == ["Exp", "official/Exp_f16_0"]  # the map is one stop
    press(page, "Shift+Tab", "ArrowRight", "ArrowDown")
    assert focused(page) == page.inner_text("#map-status") and focused(page).startswith("Cast f16")
    press(page, "ArrowUp", "End", "Enter")
    lists(page, "Exp_bf16_0")
    assert focused(page).startswith("Exp bf16")
    press(page, "Tab", "Tab", "Enter")
    expect(page.locator("#details h2")).to_be_focused()
    press(page, "Escape")
    expect(page.locator("#list .id")).to_be_focused()
    press(page, "/")
    expect(page.locator("#search")).to_be_focused()


def test_the_first_tab_stop_leads_to_the_first_case(show):
    page = show(nightly_page())
    press(page, "Tab", "Enter")
    assert focused(page) == "official/small"


def test_many_results_make_a_small_document_in_pages(show):
    results = [result(at, "error", op=f"Op{at % 2000}", unexpected=True) for at in range(6000)]
    page = show(page_of(run_of(results)), "#view=cases")
    assert page.locator("*").count() < 3000
    page.locator("#map tbody a").first.focus()
    press(page, *["PageDown"] * 7)
    assert focused(page) == "Op70"
    page.click("text=Next page")
    expect(page.locator("#count")).to_have_text("51\u2013100 of 6,000")
    assert (fragment(page), page.evaluate("scrollY")) == ("#view=cases&page=2", 0)
    page.go_back()
    page.wait_for_function("() => scrollY > 1000")


def test_headings_stay_in_view_and_a_phone_brings_a_tapped_cells_cases_into_view(show):
    page = show(two_backends_page(), "#view=cases", {"width": 360, "height": 500})
    page.locator("#list .id").last.scroll_into_view_if_needed()
    expect(page.locator("#list thead")).to_be_in_viewport(ratio=0.9)
    page.click("#map-pane summary")
    page.evaluate("scrollTo(0, 0)")
    page.click('#map [data-op="Exp"][data-type="f16"]')
    lists(page, "Exp_f16_0")
    expect(page.locator("#list .id")).to_be_in_viewport(ratio=1)
