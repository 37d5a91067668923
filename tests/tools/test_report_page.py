"""The report and the HTML dump, in a real browser."""

import shutil
from pathlib import Path

import pytest

import hloom
from hloom import hlo

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.hlo"
TABS = "Passes", "Graph", "Convolutions", "Memory", "Kernels", "Flags"
MARKUP = "</script><!--<img src=x onerror=document.title=1>&amp;$data \u2028é"


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (path := next(found, None)):
        pytest.skip("there is no chromium or google-chrome on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Open a file. The test fails if the page logs anything, or asks for any other file."""
    page, complaints, requests = browser.new_page(offline=True), [], []
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def visit(path):
        page.goto(Path(path).resolve().as_uri())
        return page

    yield visit
    page.close()
    assert not complaints
    assert len(requests) == 1


def tab(page, name):
    page.locator("nav").get_by_text(name).click()
    section = page.locator(f"[data-tab={name.lower()}]")
    expect(section).to_be_visible()
    return section


def test_a_conv_net_can_be_followed_from_pass_to_kernel(cli, visit):
    cli("report", DIGITS, "--seconds=0.01")
    page = visit("digits.report.html")
    page.get_by_role("cell", name="conv-rewriter").click()
    expect(page.locator(".line.removed", has_text="convolution(")).to_have_count(2)
    expect(page.locator(".line.added", has_text="__cpu$convForward")).to_have_count(2)
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("heading", name="pad-insertion")).to_be_visible()

    expect(tab(page, "Convolutions").locator(".picked")).to_have_count(2)
    section = tab(page, "Memory")
    expect(section.locator(".alive")).to_contain_text("the peak")
    section.locator("canvas").first.hover(position={"x": 75, "y": 50})
    expect(section.locator(".alive")).to_contain_text("Step 0,")

    section = tab(page, "Kernels")
    section.get_by_role("button", name="GFLOP/s").click()
    rates = [float(x or 0) for x in section.locator("td:nth-child(5)").all_inner_texts()]
    assert rates == sorted(rates, reverse=True)
    section.get_by_role("searchbox").fill("conv 3x3")
    expect(section.locator("tbody tr")).to_have_count(2)
    name = section.get_by_role("link").first.inner_text()
    section.get_by_role("link").first.click()
    expect(page.locator(".node.selected .name")).to_have_text(name)
    expect(page.locator(".node.selected")).to_be_in_viewport()
    expect(page.locator(".node.selected")).to_contain_text("{3,2,1,0}")

    page.locator(".inspector .node.product").click()
    expect(page.locator(".inspector pre").first).to_contain_text("custom_call_target")
    page.go_back()
    expect(page.locator(".inspector h2")).to_have_text(name)
    page.get_by_label("Stage").select_option(label="before the passes")
    page.get_by_label("Find a name").fill("convolution(")
    expect(page.locator(".found")).to_contain_text("2 found")


def test_names_and_metadata_stay_text(cli, visit):
    Path("naming.py").write_text(
        f"""
import hloom
from hloom import hlo

@hloom.hookimpl
def hloom_add_frontends(frontends):
    frontends.add("naming", read, accepts=lambda path: True)

def read(path):
    module = hloom.parse(path.read_text())
    module.name = module.entry.name = {MARKUP!r}
    for inst in module.post_order():
        inst.name = {MARKUP!r}
        inst.metadata = hlo.Metadata.of(op_name={MARKUP!r}, source_file={MARKUP!r})
    return module
""",
        encoding="utf-8",
    )
    flag = f"--xla_backend_extra_options={MARKUP}"
    cli("report", "redundant.hlo", "-p", "naming.py", "--passes=dce", "--seconds=0.01", flag)
    page = visit("redundant.report.html")
    assert page.locator("h1").text_content() == MARKUP
    for name in TABS:
        section = tab(page, name)
        if name != "Convolutions":
            expect(section).to_contain_text("</script><!--<img")
    tab(page, "Graph").locator(".node").first.click()
    assert page.locator(".inspector pre").last.text_content() == f"{MARKUP}\n{MARKUP}:0"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_partial_report_shows_the_error_and_empty_tabs(faulty, visit):
    faulty("report", "mixed.hlo", "--passes=choke", "--partial", exit_code=1)
    page = visit("mixed.report.html")
    expect(page.get_by_role("alert")).to_contain_text("cannot take d")
    for name in TABS:
        expect(tab(page, name)).not_to_be_empty()


def test_a_dump_of_a_huge_graph_draws_only_what_is_near(tmp_path, visit):
    x = hlo.parameter(0, hlo.parse_shape("f32[2,3]{0,1}"))
    for _ in range(5000):
        x = hlo.tanh(x)
    x.name = "last"
    flags = {"xla_dump_to": tmp_path, "xla_dump_hlo_as_html": True}
    hloom.optimize(hlo.Module("deep", hlo.Computation("main", x)), [], flags=flags)
    page = visit(*tmp_path.glob("*.before_optimizations.html"))
    assert 0 < page.locator(".node").count() < 100
    page.get_by_label("Find a name").fill("last")
    page.keyboard.press("Enter")
    expect(page.locator(".node.selected .permuted")).to_have_text("f32[2,3]{0,1}")
    expect(page.locator(".node.selected")).to_be_in_viewport()
