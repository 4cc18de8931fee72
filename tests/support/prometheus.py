"""A server's /metrics, read by Prometheus's own parser."""

from prometheus_client.parser import text_string_to_metric_families


def _label_values(labels):
    """A bucket's bound comes last."""
    return [labels[name] for name in sorted(labels, key=lambda name: name == "le")]


def scrape(server):
    """Each sample's value, by its name without the prefix and then its labels' values."""
    answer = server.client(server.server_token).get("/metrics").raise_for_status()
    return {
        (sample.name.removeprefix("allocator_"), *_label_values(sample.labels)): sample.value
        for family in text_string_to_metric_families(answer.text)
        for sample in family.samples
    }
