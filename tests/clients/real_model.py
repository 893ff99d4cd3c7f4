"""The sidecar in front of a real model. It runs only when named: see docs/sidecar.md."""

import json
import os
from urllib.parse import urlsplit

import pytest
from sdks import Client

from conftest import Deck

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def upstream() -> str:
    url = os.environ["FAULTDECK_TEST_MODEL_URL"]
    assert urlsplit(url).hostname in ("127.0.0.1", "localhost"), "the server must be on loopback"
    return url


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_real_answer_is_counted_and_can_be_spoilt(
    deck: Deck, upstream: str, api: str, streams: bool
) -> None:
    flags = ["--headless", "--format", "json", "--from", "start", "--duration", "3s"]
    client = Client(api, streams, deck.proxy(upstream), has_indexes=False)

    def tokens_so_far() -> int:
        return int(json.loads(deck.run(" ".join(["watch", *flags])))["output_tokens"])

    before = tokens_so_far()
    answer = client.ask(MODEL, timeout=300)
    assert answer.text
    assert tokens_so_far() - before == answer.output_tokens

    fenced = client.ask(deck.arm("malformed --mode fence", "model"), timeout=300)
    assert fenced.text.startswith("```json\n")
    assert fenced.text.endswith("\n```")
    bloated = client.ask(deck.arm("token-bloat --factor 3", "model"), timeout=300)
    assert bloated.text == 3 * bloated.text[: len(bloated.text) // 3] != ""
    with pytest.raises(client.sdk.RateLimitError):
        client.ask(deck.arm("error --status 429", "model"))
