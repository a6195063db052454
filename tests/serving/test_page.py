"""The page in a headless Chromium, also behind nginx."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from gofa import Graph
from gofa.serving.app import PAGE_FILES
from tests.browser import PHONE, has_horizontal_overflow, launch_browser
from tests.query.shop import ScriptedQueryModel, build_shop

pytestmark = pytest.mark.slow
QUESTION, OPEN = "Who is Lola directed by?", "Describe Lola."
NGINX_CONFIG = """daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 127.0.0.1:PORT;
        proxy_http_version 1.1;
        proxy_set_header Host $http_host;
        LOCATIONS
    }
}"""


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a blocked resource or a warning of the drawing library."""
    page, errors = browser.new_page(viewport={"width": 1100, "height": 800}), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: "Failed to load" in message.text or errors.append(message.text))
    yield page
    page.close()
    assert errors == []


def open_page(page, url):
    page.goto(url)
    expect(page.locator("#graph-name")).to_have_text("films")


def submit_question(page, question):
    """Returns the locator of the reply."""
    count = page.locator(".reply").count()
    page.fill("#question", question)
    page.press("#question", "Enter")
    return page.locator(".reply").nth(count)


def ask_question(page, question):
    reply = submit_question(page, question)
    expect(reply.locator(".badges")).to_be_visible()
    return reply


def expect_failure(page, reply, message, question):
    expect(reply.locator(".failure")).to_contain_text(message)
    expect(page.locator("#question")).to_have_value(question)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_nginx(directory, locations):
    if not (executable := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("nginx is not installed")
    port = find_free_port()
    (directory / "nginx.conf").write_text(NGINX_CONFIG.replace("PORT", str(port)).replace("LOCATIONS", locations))
    with subprocess.Popen([executable, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            while True:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                assert process.poll() is None
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def test_page_files_forbid_external_resources_and_html_parsing(client):
    for path in PAGE_FILES:
        response = client.send(path).getresponse()
        assert response.status == 200 and response.headers["Content-Security-Policy"].startswith("default-src 'self';")
        source = response.read().decode()
        assert "vendor" in path or not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write", source)


def test_page_on_unknown_graph_shows_schema_examples_and_search(page, serving, write):
    write("shop/nodes.csv", "id,type,text\n1,person,Ada Moss\n2,person,Ben Ortiz\n3,city,Oslo\n")
    path = write("shop/edges.csv", "source,target,text\n1,3,born in\n2,3,born in\n")
    with serving(Graph.load(path.parent, directed=True)) as client:
        open_page(page, client.url)
        expect(page.locator("#graph-size")).to_have_text("3 nodes · 2 edges · model tiny")
        expect(page.locator("#schema tr")).to_have_text(["person2", "city1", "born in2"])
        page.get_by_role("button", name="Where was Ada Moss born?").click()
        expect(page.locator(".answer-text")).to_have_text("Oslo")
        expect(page.locator(".badges")).to_have_text(re.compile(r"^AnsweredRetrieved from the graphProbability .*%$"))
        page.fill("#search", "ort")
        page.locator("#search-results").get_by_role("button", name="Ben Ortiz").click()
        expect(ask_question(page, "Where was he born?").locator("li")).to_have_text(["Ben Ortiz was born in Oslo."])


def test_page_follow_up_by_keyboard_survives_reload_and_expands_node(page, client):
    open_page(page, client.url)
    ask_question(page, "Where was the director of Lola born?")
    page.reload()
    reply = ask_question(page, "And who is he coached by?")
    expect(page.locator(".answer-text")).to_have_text(["Nantes", "Anouk Aimee"])
    expect(reply.locator(".resolved")).to_have_text("Understood as: Who is Jacques Demy coached by?")
    expect(reply.locator(".node.answer")).to_be_visible()
    while page.evaluate("document.activeElement.dataset.id") != "aimee":
        page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(reply.get_by_role("button", name="Anouk Aimee, born in: Paris")).to_be_visible()
    expect(reply.locator(".node.answer")).to_be_focused()


def test_page_double_click_hidden_choices_and_empty_question(page, client, script):
    open_page(page, client.url)
    page.click("#ask")
    expect(page.locator("#error")).to_have_text("Type a question first.")

    gate = script(released=0)
    page.fill("#question", OPEN)
    page.dblclick("#ask")
    gate.release(1000)
    expect(page.locator(".badge.decoder")).to_have_text(["Generated by the model"])
    expect(page.locator(".answer-text")).to_have_text([re.compile(r"^It is a sad old love film.* ends well.$")])
    expect(page.locator(".incomplete, #error:visible")).to_have_count(0)

    page.click("#options summary")
    page.fill("#choices", "red\ngreen")
    expect(ask_question(page, "Which color is Lola?").locator(".choices tr")).to_have_count(2)
    page.click("#options summary")
    expect(ask_question(page, QUESTION).locator(".answer-text")).to_have_text("Jacques Demy")


@pytest.mark.parametrize("interruption", ["stop", "reload", "cut"])
def test_page_interrupted_answer_is_marked_incomplete(page, client, script, tmp_path, interruption):
    gate = script(released=40)
    with run_nginx(tmp_path, f"location /graphs/films/ {{ proxy_pass {client.url}/; }}") as url:
        open_page(page, f"{url}/graphs/films/")
        reply = submit_question(page, OPEN)
        expect(reply.locator(".pending")).to_contain_text(
            "It is a sad old love film."
        )  # so nginx does not buffer the stream
        if interruption == "stop":
            reply.get_by_role("button", name="Stop").click()
        elif interruption == "reload":
            page.reload()
        else:
            client.server.servers[0].get_loop().call_soon_threadsafe(client.server._abort_connections)
        expect(reply.locator(".incomplete")).to_have_text("Incomplete")
        expect(reply.locator(".answer-text")).to_contain_text("It is a sad old love film.")
        expect_failure(
            page, reply, {"stop": "You stopped", "reload": "reloaded", "cut": "was lost"}[interruption], OPEN
        )
        client.wait_for_open(0)
        gate.release(1000)


def test_page_behind_failing_nginx_shows_plain_messages(page, client, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hung_server:
        hung_url = f"http://127.0.0.1:{hung_server.getsockname()[1]}"
        failures = {
            "down": (f"proxy_pass http://127.0.0.1:{find_free_port()};", "The server cannot be reached."),
            "timeout": (f"proxy_pass {hung_url}; proxy_read_timeout 200ms;", "The server is not responding."),
            "hung": (f"proxy_pass {hung_url};", "The server is not responding."),
            "limit": (
                f"proxy_pass {client.url}; client_max_body_size 1;",
                "The server refused the request (HTTP 413).",
            ),
        }
        locations = "".join(
            f"location /{name}/ {{ proxy_pass {client.url}/; }} location /{name}/ask {{ {directives} }}"
            for name, (directives, _) in failures.items()
        )
        with run_nginx(tmp_path, locations) as url:
            page.clock.install()
            for name, (_, message) in failures.items():
                open_page(page, f"{url}/{name}/")
                reply = submit_question(page, QUESTION)
                if name == "hung":
                    page.clock.fast_forward(31_000)
                expect_failure(page, reply, message, QUESTION)
    expect_failure(page, submit_question(page, OPEN), "The server cannot be reached.", OPEN)  # now nginx is down too


def test_page_with_key_asks_for_it(page, serving):
    with serving(key="a-key-of-some-length") as client:
        page.goto(client.url)
        expect(page.locator("#error")).to_have_text("This server needs an API key.")
        page.fill("#key", "a-key-of-some-length")
        page.press("#key", "Enter")
        expect(page.locator("#graph-name")).to_have_text("films")
        expect(ask_question(page, QUESTION).locator(".answer-text")).to_have_text("Jacques Demy")


def test_page_with_markup_in_graph_shows_it_as_text(page, client, films):
    (markup,) = films.node_texts(films.node_indices(["<b>odd</b>"]))
    open_page(page, client.url)
    reply = ask_question(page, QUESTION)
    reply.locator(".node.asked").click()
    reply.locator('.node[data-id="<b>odd</b>"]').click()
    page.fill("#search", "img")
    for selector in (".node-details", "#schema", "#search-results"):
        expect(page.locator(selector)).to_contain_text(markup)
    assert (page.locator("img, body script").count(), page.title()) == (0, "films · gofa")


def build_chain_graph():
    names = [f"Regional Office for the Coordination of Transport and Infrastructure number {n}" for n in range(5)]
    roles = ["asked", "read", "read", "read", "answer"]
    return names, roles, [(n, n + 1, "is a subordinate administrative unit of") for n in range(4)]


def build_star_graph():
    names = ["Alder Bank", "Lin Roe", "Lin Roe", *(f"Employee with a rather long name {n}" for n in range(27))]
    return names, ["asked", *["answer"] * 29], [(n, 0, "works at") for n in range(1, 30)]


@pytest.mark.parametrize("build_subgraph", [build_chain_graph, build_star_graph])
def test_drawing_at_any_width_has_distinct_labels_without_overlap(page, client, build_subgraph):
    names, roles, edges = build_subgraph()
    answer = client.ask(question=QUESTION, graph=True)
    answer["graph"] |= {
        "nodes": [{"id": str(n), "name": name, "text": name, "role": roles[n]} for n, name in enumerate(names)],
        "edges": [{"source": str(source), "target": str(target), "text": text} for source, target, text in edges],
    }
    answer["answer"] = "; ".join(name for name, role in zip(names, roles, strict=True) if role == "answer")
    page.route(
        "**/ask", lambda route: route.fulfill(body=f"data: {json.dumps(answer)}\n\n", content_type="text/event-stream")
    )
    # The labels as Cytoscape has measured and placed them.
    read_labels = """(canvas) => canvas._cyreg.cy.elements().map((element) => ({
        text: element.style(element.isNode() ? "label" : "target-label"),
        ...element.boundingBox({ includeNodes: false, includeEdges: false, includeOverlays: false }),
    }))"""
    for viewport in (PHONE, {"width": 1240, "height": 800}):
        page.set_viewport_size(viewport)
        open_page(page, client.url)
        reply = ask_question(page, QUESTION)
        expect(reply.locator(".answer-text")).to_be_in_viewport()
        if len(names) > 12:
            expect(reply.locator("figcaption")).to_contain_text("18 more nodes not drawn")
            reply.get_by_role("button", name="Draw 18 more").click()
        expect(reply.locator(".node")).to_have_count(len(names))
        labels, width = reply.locator(".canvas").evaluate(read_labels), reply.locator(".canvas").bounding_box()["width"]
        assert len({label["text"] for label in labels[: len(names)]}) == len(names)
        assert all(name in label["text"].replace("\n", " ") for name, label in zip(names, labels, strict=False))
        assert all(-2 <= label["x1"] < label["x2"] <= width + 2 for label in labels) and not has_horizontal_overflow(
            page
        )
        for first, second in itertools.combinations(labels, 2):
            assert any(min(first[f"{a}2"], second[f"{a}2"]) <= max(first[f"{a}1"], second[f"{a}1"]) for a in "xy")


def test_page_shows_sql_result_and_candidates_of_ambiguous_name(page, serving, use_query_model):
    use_query_model(ScriptedQueryModel("SELECT name, price FROM product ORDER BY price DESC LIMIT 1"))
    with serving(build_shop()) as client:
        open_page(page, client.url)
        reply = ask_question(page, "Which product has the highest price?")
        expect(reply.locator(".badge.query")).to_have_text("Computed by a SQL query")
        expect(reply.locator("pre")).to_contain_text("FROM product ORDER BY price DESC")
        expect(reply.locator(".result :is(th, td)")).to_have_text(["name", "price", "Café Noir", "12"])

        reply = ask_question(page, "What has Ada Roe bought?")
        expect(reply.locator(".badge.ambiguous")).to_be_visible()
        reply.locator(".suggestions").get_by_role("button", name="c3").click()
        expect(page.locator(".answer-text").nth(2)).to_have_text("Café Noir")
