"""Runs the code examples of a documentation page."""

import re
import shlex
import subprocess
import threading
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[1]
DOCUMENTED_PORT = "8000"


def find_code_blocks(page):
    """Return the (language, code) of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def read_sections(path):
    """Return the level-2 sections of a Markdown file, by the first word of their headings."""
    return {section.split()[0]: section for section in path.read_text().split("\n## ")}


def run_examples(page, gofa_command, variables):
    """Return each command's standard output, by its name. Python examples share `variables`."""
    return _run_blocks(find_code_blocks(page), gofa_command, variables)


def _run_blocks(blocks, gofa_command, variables):
    outputs = {}
    for index, (language, code) in enumerate(blocks):
        if language == "python":
            exec(code, variables)
        elif code.startswith("gofa serve "):
            return outputs | _run_with_server(code, blocks[index + 1 :], gofa_command, variables)
        elif code.startswith("gofa "):
            arguments = shlex.split(code)[1:]
            outputs[arguments[0]] = gofa_command(*arguments)
        else:
            outputs[code.split()[0]] = subprocess.check_output(["bash", "-ec", code], text=True, timeout=120)
    return outputs


def _run_with_server(command, blocks, gofa_command, variables):
    """Run `blocks` while `command` serves, on a free port instead of the documented one."""
    from gofa.serving.server import Server

    outputs, serve_on = {}, Server.serve_on

    def serve_during_blocks(server, listener):
        port = str(listener.getsockname()[1])
        thread = threading.Thread(target=serve_on, args=(server, listener))
        thread.start()
        try:
            local_blocks = [(language, code.replace(DOCUMENTED_PORT, port)) for language, code in blocks]
            outputs.update(_run_blocks(local_blocks, gofa_command, variables))
        finally:
            server.should_exit = True
            thread.join()

    with mock.patch.object(Server, "serve_on", serve_during_blocks), mock.patch.dict("os.environ", no_proxy="*"):
        gofa_command(*shlex.split(command.replace(DOCUMENTED_PORT, "0"))[1:])
    return outputs
