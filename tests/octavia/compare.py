#!/usr/bin/env python3
"""Send the same generated requests to an Octavia and to lbaasd, and compare the answers.

`record` keeps Octavia's answers in a file, since Octavia is slow. `check` sends that
file's requests to lbaasd. A difference passes only if differences.toml lists it.
lbaasd's answers may have more fields, and the words of a refusal are not compared.
"""

import argparse
import http.client
import json
import re
import sys
import time
import urllib.parse
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from string import Template
from typing import Any

import tomllib
from generate import Request, Round

HERE = Path(__file__).parent
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# These depend on the time, the hosts or the network.
NOT_COMPARED = {"created_at", "updated_at", "provisioning_status", "operating_status", "provider", "vip_address"}
LONGEST_WAIT = 120


@dataclass
class Answer:
    status: int
    body: Any


class Session:
    """One round's requests to one server."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.names = {"subnet": args.subnet, "project": args.project, "round": uuid.uuid4().hex}

    def send(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Answer:
        url = urllib.parse.urlsplit(f"{self.args.url.rstrip('/')}/v2/lbaas/{self.fill(path)}")
        usual = {"Accept": "application/json", "X-Auth-Token": self.args.token}
        usual |= {} if body is None else {"Content-Type": "application/json"}
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection = kind(url.netloc, timeout=LONGEST_WAIT)
        text = None if body is None else self.fill(json.dumps(body))
        connection.request(method, f"{url.path}?{url.query}".rstrip("?"), text, usual | (headers or {}))
        with connection.getresponse() as response:
            content = response.read()
        connection.close()
        is_json = content and "json" in response.headers.get("Content-Type", "")
        return Answer(response.status, json.loads(content) if is_json else None)

    def fill(self, text: str) -> str:
        return Template(text).safe_substitute(self.names)

    def settle(self, load_balancer: str) -> None:
        deadline, pause = time.monotonic() + LONGEST_WAIT, 0.02
        while (answer := self.send("GET", f"loadbalancers/{load_balancer}")).status == 200:
            if not answer.body["loadbalancer"]["provisioning_status"].startswith("PENDING"):
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"the load balancer {self.fill(load_balancer)} stays pending")
            time.sleep(pause := min(pause * 3, 0.3))

    def delete(self, load_balancer: str) -> None:
        self.settle(load_balancer)
        answer = self.send("DELETE", f"loadbalancers/{load_balancer}?cascade=true")
        if answer.status != 204:
            raise RuntimeError(f"the load balancer {self.fill(load_balancer)} was not deleted: {answer}")

    def learn_names(self, value: Any) -> None:
        if isinstance(value, dict) and "id" in value:
            self.names["rule" if "compare_type" in value else value.get("name", "")] = value["id"]
        for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
            self.learn_names(inner)

    def with_names(self, answer: Answer) -> Answer:
        """Ids differ between servers, so each becomes its name, or the same word as all others."""
        text = json.dumps(answer.body)
        for name, value in self.names.items():
            text = text.replace(value, f"${{{name}}}") if name else text
        return Answer(answer.status, json.loads(UUID.sub("an id", text)))

    def run(self, requests: list[Request]) -> list[Answer]:
        answers = []
        for request in requests:
            answer = self.send(request.method, request.path, request.body, request.headers)
            if not answers:
                if answer.status != 201:
                    raise RuntimeError(f"a round's load balancer was refused: {answer}")
                self.learn_names(answer.body)
            answers.append(self.with_names(answer))
            if answer.status == 201 and request.path == "loadbalancers" and len(answers) > 1:
                self.delete(answer.body["loadbalancer"]["id"])
            elif answer.status < 300 and request.method != "GET":
                self.settle("${lb}")
        self.delete("${lb}")
        return answers


def run_all(args: argparse.Namespace, rounds: list[list[Request]]) -> Iterator[list[Answer]]:
    with ThreadPoolExecutor(args.jobs) as pool:
        yield from pool.map(lambda requests: Session(args).run(requests), rounds)


def differences(octavia: Any, lbaasd: Any, at: str, is_ordered: bool) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(octavia, dict) and isinstance(lbaasd, dict):
        for key in octavia.keys() - NOT_COMPARED - {"href"}:
            yield from differences(octavia[key], lbaasd.get(key, "(absent)"), key, is_ordered)
    elif isinstance(octavia, list) and isinstance(lbaasd, list) and len(octavia) == len(lbaasd):
        is_result = is_ordered and all(isinstance(it, dict) and "name" in it for it in octavia)
        for pair in zip(*[it if is_result else sorted(it, key=identity) for it in (octavia, lbaasd)], strict=True):
            yield from differences(*pair, at, is_ordered)
    elif octavia != lbaasd or isinstance(octavia, bool) != isinstance(lbaasd, bool):
        yield at, octavia, lbaasd


def identity(item: Any) -> str:
    """Octavia orders what was made in one second by its random id."""
    return str([item.get(key) for key in ("id", "protocol_port", "address", "rel")] if isinstance(item, dict) else item)


def compare(request: Request, octavia: Answer, lbaasd: Answer) -> list[tuple[str, Any, Any]]:
    """Each difference as what differs, which is `status` or a field, with both values."""
    if octavia.status != lbaasd.status:
        is_pending = octavia.status == 409 and "immutable" in json.dumps(octavia.body)
        return [("status", "immutable" if is_pending else octavia.status, lbaasd.status)]
    if octavia.status >= 300:
        shapes = [sorted(it.body or {}) for it in (octavia, lbaasd)]
        return [] if shapes[0] == shapes[1] else [("shape", *shapes)]
    return [] if request.method == "PUT" else list(differences(octavia.body, lbaasd.body, "body", "sort" in request.path))


def read_listed() -> dict[str, list[str]]:
    listed = tomllib.loads((HERE / "differences.toml").read_text())
    docs = " ".join((HERE / "../../docs/api.md").read_text().split())
    if absent := [words for words in listed if words not in docs]:
        sys.exit(f"differences.toml quotes what docs/api.md does not say: {absent}")
    return listed


def record(args: argparse.Namespace) -> int:
    rounds: list[list[Request]] = []
    while sum(map(len, rounds)) < args.requests:
        rounds.append(list(Round(f"{args.seed}-{len(rounds)}").requests()))
    with args.file.open("w") as file:
        for requests, answers in zip(rounds, run_all(args, rounds), strict=True):
            print(json.dumps([[*map(asdict, pair)] for pair in zip(requests, answers, strict=True)]), file=file, flush=True)
    return 0


def check(args: argparse.Namespace) -> int:
    patterns = [re.compile(pattern) for patterns in read_listed().values() for pattern in patterns]
    recorded = [json.loads(line) for line in args.file.read_text().splitlines()]
    rounds = [[Request(**request) for request, _ in steps] for steps in recorded]
    counts, unlisted = Counter[str](), Counter[str]()
    for steps, requests, answers in zip(recorded, rounds, run_all(args, rounds), strict=True):
        parted = set()
        for (_, octavia), request, answer in zip(steps, requests, answers, strict=True):
            if request.part in parted:
                counts["not compared"] += 1
                continue
            found = compare(request, Answer(**octavia), answer)
            if "positions" in parted:
                found = [difference for difference in found if difference[0] != "position"]
            is_nested = request.path == "loadbalancers" and not request.subject.startswith("loadbalancer")
            sent = f"{request.method} {'nested ' * is_nested}{request.subject}={json.dumps(request.value, ensure_ascii=False):.60}"
            lines = [f"{sent}: {what} {json.dumps(one):.60}, not {json.dumps(other):.60}" for what, one, other in found]
            lines = [line for line in lines if not any(pattern.search(line) for pattern in patterns)]
            unlisted.update(lines)
            counts["failed" if lines else "listed" if found else "same"] += 1
            # A change that only one has made, or has made otherwise.
            is_one_sided = (octavia["status"] < 300) != (answer.status < 300)
            if request.part and (is_one_sided or any(request.subject.endswith(f".{what}") for what, *_ in found)):
                parted.add(request.part)
            if is_one_sided and request.path == "l7policies":
                parted.add("positions")
    for line, count in sorted(unlisted.items(), key=lambda it: it[0].split(" ", 1)[1]):
        print(f"{count:4} {line}")
    print(f"{counts['listed']} differ as listed. {counts['not compared']} that follow a difference were not compared.")
    print(f"{counts['same'] + counts['listed']} passed, {counts['failed']} failed")
    return int(counts["failed"] > 0 or counts["same"] == 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("file", type=Path, help="of Octavia's answers")
    parser.add_argument("url", help="the endpoint, without /v2")
    parser.add_argument("--token", default="none")
    parser.add_argument("--subnet", default="11111111-1111-4111-8111-111111111111", help="an IPv4 one")
    parser.add_argument("--project", default="a" * 32)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--requests", type=int, default=6_000, help="how many to record, at the least")
    parser.add_argument("--jobs", type=int, default=4, help="rounds to run at once")
    args = parser.parse_args()
    return record(args) if args.action == "record" else check(args)


if __name__ == "__main__":
    sys.exit(main())
