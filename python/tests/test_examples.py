"""The examples as a user runs them, with faults armed from the command line."""

import shlex
from collections import Counter

import pytest

from support import REPOSITORY, Child, User, eventually


def example(user: User, name: str, arguments: str = "") -> Child:
    return user.start(f"python {shlex.quote(str(REPOSITORY / 'examples' / name))} {arguments}")


def charged_twice(*runs: Child) -> set[str]:
    charges = Counter(line for run in runs for line in run.lines if line.startswith("charged"))
    return {line.split()[1] for line, count in charges.items() if count > 1}


def test_the_langgraph_agent_takes_faults_in_its_tool_and_its_model(user: User) -> None:
    model = example(user, "scripted_model.py", "0").line_with("http://127.0.0.1")
    sidecar = user.start(f"faultdeck proxy http --upstream {model} --agent support")
    url = sidecar.line_with("http://127.0.0.1")
    user.env |= {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused", "LANGSMITH_TRACING": "false"}
    agent = example(user, "langgraph_agent.py")
    agent.line_with("Order 3 is shipped; 2 days.")
    calm = eventually(lambda: (report := user.report())["input_tokens"] and report)
    assert calm["findings"] == []

    fault = user.faultdeck("arm drift --agent support --tool find_order --field days")
    agent.line_with("GraphRecursionError")
    user.faultdeck(f"disarm {fault}")
    agent.line_with("2 days.", after=len(agent.lines))
    assert user.fault(fault)["hits"] >= 10
    eventually(lambda: user.has_found("loop", "support"))

    user.faultdeck("arm error --agent support --on llm --status context")
    agent.line_with("No answer", after=len(agent.lines))


def test_the_kafka_agent_charges_twice_for_a_duplicate(user: User) -> None:
    agent = example(user, "kafka_agent.py")
    agent.line_with("charged")
    assert not charged_twice(agent)
    fault = user.faultdeck("arm duplicate --agent billing --on consume")
    eventually(lambda: len(charged_twice(agent)) > 1)
    user.faultdeck(f"disarm {fault}")
    assert user.fault(fault)["hits"] > 1
    eventually(lambda: user.has_found("duplicate_key", "billing"))


def test_the_kafka_agent_charges_again_after_a_lost_ack(user: User) -> None:
    agent = example(user, "kafka_agent.py")
    agent.line_with("charged")
    user.faultdeck("arm lost-ack --tool charge --rate 50%")
    order = agent.line_with("could not charge").split()[3].rstrip(":")
    eventually(lambda: order in charged_twice(agent))


@pytest.mark.kafka
def test_the_kafka_agent_dies_and_resumes_from_its_committed_offset(kafka_user: User) -> None:
    first = example(kafka_user, "kafka_agent.py")
    first.line_with("charged", after=2)
    fault = kafka_user.faultdeck("arm crash --agent billing")
    assert first.wait() == 137
    assert kafka_user.fault(fault)["hits"] == 1
    # The dead agent cannot confirm it, which is exit code 3 until it has been given up.
    assert kafka_user.attempt(f"disarm {fault}").returncode in (0, 3)

    second = example(kafka_user, "kafka_agent.py")
    eventually(lambda: first.lines[-1] in second.lines)
    assert charged_twice(first, second) == {first.lines[-1].split()[1]}
